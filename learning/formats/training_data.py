"""Labelled conversations in OpenAI's formats for fine-tuning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from learning.types import Conversation, Message, text_of

_ACCEPTED = ("role", "content", "name", "tool_calls", "tool_call_id")


@dataclass(frozen=True)
class Judged:
    conversation: Conversation
    bad: set[int | None]
    """The turns flagged bad. None stands for the whole conversation."""
    corrections: dict[int | None, dict[str, Any]]


def fine_tuning_examples(judged: Judged) -> Iterator[dict[str, Any]]:
    """An example ends at its correction, because what came next answered the wrong reply."""
    messages, turns = judged.conversation.messages, judged.conversation.turns
    fit = [
        turn
        for turn in turns
        if not ({turn, None} & judged.bad or dict(messages[turn]).get("weight") == 0)
    ]
    ends, taught = [turn for turn in turns if turn in judged.corrections], -1
    if fit and fit[-1] > max(ends, default=-1):
        ends.append(fit[-1])
    for end in ends:
        example = [_plain(message) for message in messages[: end + 1]]
        if end in judged.corrections:
            example[end] = judged.corrections[end]
        for turn in turns:
            if turn < end and (turn <= taught or turn not in fit):
                example[turn]["weight"] = 0
        taught = end
        yield _with_tools(example, judged.conversation)


def preference_pairs(judged: Judged) -> Iterator[dict[str, Any]]:
    """Each correction, against the reply that it corrects."""
    messages = judged.conversation.messages
    for turn in judged.conversation.turns:
        if (better := judged.corrections.get(turn)) and better != _plain(messages[turn]):
            yield {
                "input": _with_tools([*map(_plain, messages[:turn])], judged.conversation),
                "preferred_output": [better],
                "non_preferred_output": [_plain(messages[turn])],
            }


def _plain(message: Message) -> dict[str, Any]:
    kept = {name: value for name, value in message.items() if name in _ACCEPTED and value}
    if "content" not in kept and "tool_calls" not in kept:
        kept["content"] = text_of(message)
    return kept


def _with_tools(messages: list[dict[str, Any]], conversation: Conversation) -> dict[str, Any]:
    return {"messages": messages} | ({"tools": conversation.tools} if conversation.tools else {})
