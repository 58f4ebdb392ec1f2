"""The settings that a run leaves open, worked out from its data and its model."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from heapq import nlargest

import numpy as np

from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.rewards.presets import usual_answers
from learning.rewards.terms import ANY_TASK, JudgeTerm, RankTerm, ReferenceTerm, Rubric, WebhookTerm
from learning.training.config import TrainingConfig
from learning.training.tokenising import Tokeniser
from learning.types import Prompt, Reply, SftExample, Task

USUAL_REPLY_LIMIT = 512
_SMALL_MODEL = 500_000_000
_SHORT_REPLY = 32
_FEW_EXAMPLES = 128
_MANY_EXAMPLES = 512
_USUAL_BATCH = 8
_BOOST_FOR_DOUBLE_BATCH = 1.5
_TURNS_OF_A_LONG_CONVERSATION = 4
_THINKING_ROOM = 1024
_LONGEST_MEASURED = 20
_LATEST_MEASURED = 500


def default_thinking(
    chat: ChatRenderer,
    prompts: Iterable[Prompt],
    examples: Sequence[SftExample],
    parent: bool | None,
) -> bool | None:
    """Follow most of production's requests, or else the examples. None means no such switch."""
    if not chat.can_think:
        return None
    asked = [prompt.settings.thinking for prompt in prompts]
    if asked.count(None) < len(asked) / 2:
        return asked.count(True) > asked.count(False)
    if examples:
        return sum(bool(example.reply.reasoning) for example in examples) > len(examples) / 2
    return bool(parent)


def reply_limit(
    tokeniser: Tokeniser, rubric: Rubric, tasks: Sequence[Task], examples: Sequence[SftExample]
) -> int:
    """Leave room for the longest right reply, for what production usually says, and to think."""
    right = [(task.prompt, task.reference.reply) for task in tasks if task.reference.reply]
    right += [(example.prompt, example.reply) for example in examples]
    longest_right = nlargest(_LONGEST_MEASURED, right, key=lambda pair: len(pair[1].text))
    lengths = _lengths(tokeniser, longest_right)

    # These terms reward tasks of any kind, whose replies a few references say nothing about.
    any_task = any(isinstance(term, ANY_TASK) and term.role == "reward" for term in rubric.terms)
    recorded = [
        (task.prompt, reply)
        for task in tasks[-_LATEST_MEASURED:]
        if task.prompt.tools or (any_task and not task.reference.reply)
        for reply in _recorded_replies(task)
    ][-_LATEST_MEASURED:]
    longest = max(1, *lengths, _usual(_lengths(tokeniser, recorded)))
    limit = max(min(2 * longest, USUAL_REPLY_LIMIT), math.ceil(1.25 * longest))

    items: list[Task | SftExample] = [*tasks, *examples]
    settings = {id(item.prompt.settings): item.prompt.settings for item in items}
    asked = (own.with_thinking(tokeniser.thinking) for own in settings.values())
    if any(map(tokeniser.chat.thinks, asked)):
        replies = [reply for _, reply in (*right[-_LATEST_MEASURED:], *recorded)]
        thoughts = [len(tokeniser.chat.encode(reply.reasoning)) for reply in replies]
        limit += max(_THINKING_ROOM, 2 * _usual(thoughts))
    return limit


def _recorded_replies(task: Task) -> list[Reply]:
    turns = task.prompt.conversation.messages[task.prompt.turn : 1 + (task.last_turn or 0)]
    replies = [Reply.of(message) for message in turns if message["role"] == "assistant"]
    return replies or [task.recorded_reply]


def _lengths(tokeniser: Tokeniser, replies: Sequence[tuple[Prompt, Reply]]) -> list[int]:
    lengths = []
    for prompt, reply in replies:
        with suppress(TemplateRefusal):
            lengths.append(len(tokeniser.reply(prompt, Reply(reply.content, reply.calls))))
    return lengths


def _usual(lengths: Sequence[int]) -> int:
    return int(np.percentile(lengths or [0], 95))


def with_defaults(
    config: TrainingConfig,
    *,
    parameters: int,
    rubric: Rubric,
    tasks: Sequence[Task],
    reply_tokens: int,
    examples: Sequence[SftExample],
    has_vllm: bool,
) -> TrainingConfig:
    """Fill in the limit on replies, the sampler, the steps, the batches' sizes and the rates."""
    # A request's own max_tokens is what production would allow.
    limits = (task.prompt.settings.max_tokens or reply_tokens for task in tasks)
    max_new_tokens = config.max_new_tokens or max(limits, default=reply_tokens)
    # After a warm start on short replies, few samples come near a higher limit.
    usual_limit = min(reply_tokens, max_new_tokens) if examples else max_new_tokens
    short = usual_limit <= _SHORT_REPLY and not any(task.prompt.tools for task in tasks)
    # Short replies mostly coincide, so a large group costs little and finds rare successes.
    cheap_groups = short and config.rollouts != "server" and not _is_costly(rubric, tasks)
    # Only the trainer holds its rollouts to a schema or a forced call.
    constrained = sum(task.prompt.settings.is_constrained for task in tasks) > len(tasks) / 2
    small = parameters < _SMALL_MODEL
    batch = _warm_start_batch(examples)
    boost: float = 2 if len(examples) <= _FEW_EXAMPLES else 1
    if config.warm_start_batch is None and batch > _USUAL_BATCH:
        boost *= _BOOST_FOR_DOUBLE_BATCH
    defaults = {
        "steps": min(max(math.ceil(2 * len(tasks) / config.tasks_per_step), 20), 40),
        "max_new_tokens": max_new_tokens,
        "rollouts": "server" if has_vllm and not (short or constrained) else "trainer",
        "group_size": 256 if cheap_groups else 8,
        "warm_start_batch": batch,
        "warm_start_rate": (1e-3 if small else 1e-4) * boost,
        "rate": 6e-4 if small else 2e-5,
    }
    unset = {name: value for name, value in defaults.items() if getattr(config, name) is None}
    return config.model_copy(update=unset)


def _warm_start_batch(examples: Sequence[SftExample]) -> int:
    """A usual batch of long conversations holds about one, so none would share a system prompt."""
    conversations = {example.trace_id or example.id for example in examples}
    are_long = len(examples) >= _TURNS_OF_A_LONG_CONVERSATION * len(conversations)
    return 2 * _USUAL_BATCH if are_long and len(examples) >= _MANY_EXAMPLES else _USUAL_BATCH


def _is_costly(rubric: Rubric, tasks: Sequence[Task]) -> bool:
    """Say whether each distinct reply takes a call to a model or a service."""
    references = [task.reference.reply.text for task in tasks if task.reference.reply]
    free_text = any(" " in text for text in references) and not usual_answers(references)
    return any(
        isinstance(term, JudgeTerm | RankTerm | WebhookTerm)
        or (isinstance(term, ReferenceTerm) and term.match == "meaning" and free_text)
        for term in rubric.terms
    )
