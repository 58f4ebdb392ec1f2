"""Writes labelled conversations in OpenAI's formats for fine-tuning."""

from collections.abc import Iterator
from typing import Any

from learning.datasets.labels import Verdicts
from learning.types import Conversation, Message, Reply, text_of

# The keys of a message that OpenAI's fine-tuning accepts, besides a weight.
_MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id")


def fine_tuning_examples(
    conversation: Conversation,
    verdicts: Verdicts,
) -> Iterator[dict[str, Any]]:
    """Yield SFT examples that together train on each corrected or acceptable turn once.

    An example ends at its correction, because what came next answered the wrong reply. A turn that
    is bad, or that an earlier example trained on, has the weight 0.
    """
    messages = conversation.messages
    turns = conversation.turns
    acceptable_turns = [turn for turn in turns if _is_acceptable(turn, messages[turn], verdicts)]

    end_turns = [turn for turn in turns if verdicts[turn].correction]
    if acceptable_turns and acceptable_turns[-1] > max(end_turns, default=-1):
        end_turns.append(acceptable_turns[-1])

    previous_end = -1
    for end in end_turns:
        example = [_clean_message(message) for message in messages[: end + 1]]
        correction = verdicts[end].correction
        if correction:
            example[end] = _correction_message(correction)
        for turn in turns:
            is_trained = turn > previous_end and turn in acceptable_turns
            if turn < end and not is_trained:
                example[turn]["weight"] = 0
        previous_end = end
        yield _with_tools(example, conversation)


def _is_acceptable(turn: int, message: Message, verdicts: Verdicts) -> bool:
    """Say whether a recorded reply is flagged good, or has nothing against it."""
    # A message from an imported fine-tuning file may have been given no weight there.
    if dict(message).get("weight") == 0:
        return False
    if verdicts[turn].good:
        return True
    return not verdicts[turn].bad and not verdicts.failed


def preference_pairs(conversation: Conversation, verdicts: Verdicts) -> Iterator[dict[str, Any]]:
    """Yield each correction, against the reply that it corrects."""
    messages = conversation.messages
    for turn in conversation.turns:
        correction = verdicts[turn].correction
        if not correction:
            continue
        prompt = [_clean_message(message) for message in messages[:turn]]
        yield {
            "input": _with_tools(prompt, conversation),
            "preferred_output": [_correction_message(correction)],
            "non_preferred_output": [_clean_message(messages[turn])],
        }


def _correction_message(correction: Reply) -> dict[str, Any]:
    calls = [call.as_openai_call(f"call_{number}") for number, call in enumerate(correction.calls)]
    message: Message = {
        "role": "assistant",
        "content": correction.content,
        "tool_calls": calls,
    }
    return _clean_message(message)


def _clean_message(message: Message) -> dict[str, Any]:
    """Return a message without its empty and unknown keys."""
    cleaned = {key: value for key, value in message.items() if key in _MESSAGE_KEYS and value}
    if "content" not in cleaned and "tool_calls" not in cleaned:
        cleaned["content"] = text_of(message)
    return cleaned


def _with_tools(messages: list[dict[str, Any]], conversation: Conversation) -> dict[str, Any]:
    request = {"messages": messages}
    if conversation.tools:
        request["tools"] = conversation.tools
    return request
