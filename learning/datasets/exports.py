"""Labelled conversations in OpenAI's formats for fine-tuning."""

from collections.abc import Iterator
from typing import Any

from learning.datasets.labels import Verdicts
from learning.types import Conversation, Message, Reply, text_of

_ACCEPTED = ("role", "content", "name", "tool_calls", "tool_call_id")


def fine_tuning_examples(
    conversation: Conversation, verdicts: Verdicts
) -> Iterator[dict[str, Any]]:
    """An example ends at its correction, because what came next answered the wrong reply."""
    messages = conversation.messages
    turns = conversation.turns
    fit = [
        turn
        for turn in turns
        if (verdicts[turn].good or not (verdicts[turn].bad or verdicts.failed))
        and dict(messages[turn]).get("weight") != 0
    ]
    ends = [turn for turn in turns if verdicts[turn].correction]
    if fit and fit[-1] > max(ends, default=-1):
        ends.append(fit[-1])
    taught = -1
    for end in ends:
        example = [_plain(message) for message in messages[: end + 1]]
        if correction := verdicts[end].correction:
            example[end] = _written(correction)
        for turn in turns:
            if turn < end and (turn <= taught or turn not in fit):
                example[turn]["weight"] = 0
        taught = end
        yield _with_tools(example, conversation)


def preference_pairs(conversation: Conversation, verdicts: Verdicts) -> Iterator[dict[str, Any]]:
    """Yield each correction, against the reply that it corrects."""
    messages = conversation.messages
    for turn in conversation.turns:
        if correction := verdicts[turn].correction:
            yield {
                "input": _with_tools([*map(_plain, messages[:turn])], conversation),
                "preferred_output": [_written(correction)],
                "non_preferred_output": [_plain(messages[turn])],
            }


def _written(correction: Reply) -> dict[str, Any]:
    calls = [call.written(f"call_{number}") for number, call in enumerate(correction.calls)]
    return _plain({"role": "assistant", "content": correction.content, "tool_calls": calls})


def _plain(message: Message) -> dict[str, Any]:
    kept = {name: value for name, value in message.items() if name in _ACCEPTED and value}
    if "content" not in kept and "tool_calls" not in kept:
        kept["content"] = text_of(message)
    return kept


def _with_tools(messages: list[dict[str, Any]], conversation: Conversation) -> dict[str, Any]:
    return {"messages": messages} | ({"tools": conversation.tools} if conversation.tools else {})
