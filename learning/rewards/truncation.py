"""Writes conversations for a judge, and shortens them to its limit.

A mark stands wherever something is left out.
"""

import json
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import Any

from learning.types import Message, Trajectory, text_of
from learning.types.json_values import as_text
from learning.types.tool_calls import calls_in

Case = dict[str, Any]
"""The JSON object that a judge is given."""

SHORTENED_NOTICE = "(Judged on a shortened conversation.)"
_GRADED_KEYS = ("reply", "replies", "reference", "good_reply")
_MEDIA_TYPES = ("image_url", "input_audio", "file")
_USEFUL_TEXT_LENGTH = 400
# A text of this length is little more than its mark.
_SHORTEST_TEXT_LENGTH = 2
_FEWEST_ITEMS = 3
# The first two messages hold the instructions and the request.
_OPENING_ITEMS = 2
_MOST_REPLIES_IN_A_BATCH = 16
_ENDING_LINES = {
    "finished": [],
    "unrecorded": ["[The episode ends here, since this action's result is not known.]"],
    "limit": ["[The episode ran into its limit.]"],
}


def with_notice(reason: object, *, is_shortened: bool) -> str:
    """Return a judge's reason, after a notice if the judge did not see the whole case."""
    if is_shortened:
        return f"{SHORTENED_NOTICE} {reason}".strip()
    return str(reason).strip()


def simplify_message(message: Message) -> dict[str, Any]:
    """Return a message as a judge sees it: its role, its content as text, and its tool calls."""
    text = text_of(message)
    content = message.get("content")
    if isinstance(content, list):
        for part in content:
            if "text" in part:
                continue
            if part.get("type") in _MEDIA_TYPES:
                text += f"\n[{part['type']} not shown]"
            else:
                text += f"\n{json.dumps(part)}"

    simplified: dict[str, Any] = {"role": message["role"], "content": text}
    tool_calls = message.get("tool_calls")
    if tool_calls:
        simplified["tool_calls"] = [call.get("function", call) for call in tool_calls]
    return simplified


def transcript(trajectory: Trajectory, longest: int = 10**9) -> str:
    """Return an episode as text, with each message cut to `longest` characters."""
    lines = []
    for message in trajectory.messages:
        text = cut_middle(text_of(message), longest)
        if text:
            # With its further lines indented, no text can pass for another speaker's line.
            indented = "\n  ".join(text.splitlines())
            lines.append(f"{message['role']}: {indented}")
        for call in calls_in([message]):
            lines.append(f"assistant calls {call.key}")

    lines += _ENDING_LINES[trajectory.ending]
    return "\n".join(lines)


def batches_that_fit(replies: Sequence[str], limit: int) -> list[list[str]]:
    """Split replies into batches that leave half of `limit` characters for their conversation."""
    batches: list[list[str]] = []
    room = 0
    for reply in replies:
        if not batches or len(reply) > room or len(batches[-1]) == _MOST_REPLIES_IN_A_BATCH:
            batches.append([])
            room = limit // 2
        batches[-1].append(reply)
        room -= len(reply)
    return batches


def shorten_to_fit(case: Case, limit: int) -> tuple[Case, bool]:
    """Return as much of the case as fits in `limit` characters, and whether any was left out.

    Long texts of the context lose their middle first, and then the conversation does. What is
    graded is cut only when the context has no more to give.
    """
    if size_of(case) <= limit:
        return case, False
    return _shorten(case, limit), True


def _shorten(case: Case, limit: int) -> Case:
    def largest(build: Callable[[int], Case], least: int) -> int | None:
        """Return the largest number from `least` up for which the case that is built fits."""
        if size_of(build(least)) > limit:
            return None

        larger = range(least + 1, limit)
        fitting_count = bisect(larger, limit, key=lambda number: size_of(build(number)))
        return least + fitting_count

    # Keep every message, if each can keep a useful length.
    def with_all_items(text_length: int) -> Case:
        return _shorten_context(case, text_length, item_count=limit)

    text_length = largest(with_all_items, _USEFUL_TEXT_LENGTH)
    if text_length:
        return with_all_items(text_length)

    # Otherwise keep as many messages as fit.
    def with_items(item_count: int) -> Case:
        return _shorten_context(case, _USEFUL_TEXT_LENGTH, item_count)

    item_count = largest(with_items, _FEWEST_ITEMS) or _FEWEST_ITEMS

    # The space that is left goes to a part of one more message.
    def with_extra_item(extra_length: int) -> Case:
        return _shorten_context(case, _USEFUL_TEXT_LENGTH, item_count, extra_length)

    extra_length = largest(with_extra_item, _SHORTEST_TEXT_LENGTH)
    if extra_length:
        return with_extra_item(extra_length)

    # If no part fits, the texts take the greatest length that does.
    def with_text_length(text_length: int) -> Case:
        return _shorten_context(case, text_length, item_count)

    text_length = largest(with_text_length, _SHORTEST_TEXT_LENGTH)
    if text_length:
        return with_text_length(text_length)

    # As a last resort, what is graded is cut too.
    def with_graded_cut(text_length: int) -> Case:
        context_length = min(text_length, _USEFUL_TEXT_LENGTH)
        shortened = _shorten_context(case, context_length, _FEWEST_ITEMS)
        for key in case.keys() & _GRADED_KEYS:
            shortened[key] = _abridge(case[key], text_length, item_count=limit)
        return shortened

    text_length = largest(with_graded_cut, _SHORTEST_TEXT_LENGTH)
    return with_graded_cut(text_length or _SHORTEST_TEXT_LENGTH)


def _shorten_context(case: Case, text_length: int, item_count: int, extra_length: int = 0) -> Case:
    """Abridge every value of the case but those that are graded."""
    shortened = {}
    for key, value in case.items():
        if key in _GRADED_KEYS:
            shortened[key] = value
        else:
            shortened[key] = _abridge(value, text_length, item_count, extra_length)
    return shortened


def _abridge(value: Any, text_length: int, item_count: int, extra_length: int = 0) -> Any:
    """Cut each text to `text_length` characters, and a list to `item_count` items from its ends.

    With `extra_length`, one more item stays, cut to that many characters.
    """
    if not isinstance(value, list):
        return _cut_item(value, text_length)
    if len(value) <= item_count:
        return [_cut_item(item, text_length) for item in value]

    ending_count = item_count - _OPENING_ITEMS
    opening = [_cut_item(item, text_length) for item in value[:_OPENING_ITEMS]]
    ending = [_cut_item(item, text_length) for item in value[-ending_count:]]
    if extra_length:
        extra_item = value[-ending_count - 1]
        ending.insert(0, _cut_item(extra_item, extra_length))

    left_out = len(value) - len(opening) - len(ending)
    if not left_out:
        return opening + ending
    if isinstance(value[0], dict):
        mark = {"role": "note", "content": f"[{left_out} messages left out]"}
        return [*opening, mark, *ending]
    return [*opening, f"[{left_out} items left out]", *ending]


def _cut_item(item: Any, text_length: int) -> Any:
    """Cut a text, or each field of a message."""
    if isinstance(item, dict):
        return {key: _cut_value(value, text_length) for key, value in item.items()}
    return _cut_value(item, text_length)


def _cut_value(value: Any, text_length: int) -> Any:
    """Cut a value where that makes it shorter. A long list of tool calls is cut as its JSON."""
    text = as_text(value)
    cut_text = cut_middle(text, text_length)
    return cut_text if len(cut_text) < len(text) else value


def cut_middle(text: str, length: int) -> str:
    """Keep `length` characters from a text's two ends, with a mark between them."""
    if len(text) <= length:
        return text

    half = length // 2
    left_out = len(text) - 2 * half
    opening = text[:half]
    ending = text[-half:]
    return f"{opening} [{left_out} characters left out] {ending}"


def size_of(case: Case) -> int:
    """Count the characters as they are sent, where each "<" is escaped as six."""
    text = json.dumps(case, ensure_ascii=False)
    return len(text) + 5 * text.count("<")
