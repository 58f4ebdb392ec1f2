"""Works out how many tokens a run must allow for a reply."""

import math
from collections.abc import Sequence
from contextlib import suppress
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from learning.models.chat import TemplateRefusal
from learning.rewards.grader import can_reward
from learning.rewards.terms import Rubric
from learning.training.tokenising import Tokeniser
from learning.types import Prompt, Reply, SftExample, Task

USUAL_REPLY_LIMIT = 512
_MIN_MARGIN = 1.25
_MIN_THINKING_TOKENS = 1024
_LONGEST_MEASURED = 20
_LATEST_MEASURED = 500
_USUAL_PERCENTILE = 95


class _Exchange(NamedTuple):
    """A prompt with one reply to it."""

    prompt: Prompt
    reply: Reply


def reply_limit(
    tokeniser: Tokeniser, rubric: Rubric, tasks: Sequence[Task], examples: Sequence[SftExample]
) -> int:
    """Return enough tokens for the longest right reply, production's usual one, and thinking."""
    right = _right_replies(tasks, examples)
    longest_right = nlargest(_LONGEST_MEASURED, right, key=lambda pair: len(pair.reply.text))
    right_lengths = _lengths(tokeniser, longest_right)

    recorded = _latest_recorded_replies(rubric, tasks)
    usual_length = _usual(_lengths(tokeniser, recorded))

    # Short replies are allowed twice their length, and long ones a smaller margin.
    longest = max(1, usual_length, *right_lengths)
    doubled = min(2 * longest, USUAL_REPLY_LIMIT)
    limit = max(doubled, math.ceil(_MIN_MARGIN * longest))

    if _any_request_thinks(tokeniser, [*tasks, *examples]):
        latest_right = right[-_LATEST_MEASURED:]
        limit += _thinking_tokens(tokeniser, latest_right + recorded)
    return limit


def _thinking_tokens(tokeniser: Tokeniser, exchanges: Sequence[_Exchange]) -> int:
    """Return the tokens to allow for reasoning, which is twice what these replies usually took."""
    lengths = []
    for exchange in exchanges:
        tokens = tokeniser.chat.encode(exchange.reply.reasoning)
        lengths.append(len(tokens))
    return max(_MIN_THINKING_TOKENS, 2 * _usual(lengths))


def _right_replies(tasks: Sequence[Task], examples: Sequence[SftExample]) -> list[_Exchange]:
    """Return the tasks' references, and the examples' replies."""
    exchanges = []
    for task in tasks:
        if task.reference.reply:
            exchanges.append(_Exchange(task.prompt, task.reference.reply))
    for example in examples:
        exchanges.append(_Exchange(example.prompt, example.reply))
    return exchanges


def _latest_recorded_replies(rubric: Rubric, tasks: Sequence[Task]) -> list[_Exchange]:
    """Return what production said, for the tasks whose replies the references do not predict."""
    exchanges = []
    for task in tasks[-_LATEST_MEASURED:]:
        # A few references say nothing about the replies to tasks that are rewarded without one.
        needs_no_label = can_reward(rubric, task.without_labels(), has_learned_term=False)
        if task.prompt.tools or (needs_no_label and not task.reference.reply):
            for reply in _recorded_replies(task):
                exchanges.append(_Exchange(task.prompt, reply))
    return exchanges[-_LATEST_MEASURED:]


def _recorded_replies(task: Task) -> list[Reply]:
    """Return each recorded reply of an episode, or the one of any other task."""
    end = 1 + (task.last_turn or 0)
    messages = task.prompt.conversation.messages[task.prompt.turn : end]
    replies = [Reply.of(message) for message in messages if message["role"] == "assistant"]
    return replies or [task.recorded_reply]


def _any_request_thinks(tokeniser: Tokeniser, items: Sequence[Task | SftExample]) -> bool:
    # Many prompts share one object of settings, which is then asked about only once.
    distinct_settings = {id(item.prompt.settings): item.prompt.settings for item in items}
    return any(
        tokeniser.chat.thinks(settings.with_thinking(tokeniser.thinking))
        for settings in distinct_settings.values()
    )


def _lengths(tokeniser: Tokeniser, exchanges: Sequence[_Exchange]) -> list[int]:
    """Return the tokens in each reply that the template accepts, without its reasoning."""
    lengths = []
    for prompt, reply in exchanges:
        with suppress(TemplateRefusal):
            tokens = tokeniser.reply(prompt, Reply(reply.content, reply.calls))
            lengths.append(len(tokens))
    return lengths


def _usual(lengths: Sequence[int]) -> int:
    """Return a length that few of these exceed."""
    if not lengths:
        return 0
    return int(np.percentile(lengths, _USUAL_PERCENTILE))
