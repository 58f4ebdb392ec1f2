"""Fits a conversation into a judge's limit, with a mark wherever something is left out."""

import json
from bisect import bisect
from collections.abc import Callable
from functools import partial
from typing import Any

from learning.types import Message, Trajectory, text_of
from learning.types.json_values import as_text
from learning.types.tool_calls import calls_in

SHORTENED = "(Judged on a shortened conversation.)"
_GRADED = ("reply", "replies", "reference", "good_reply")
_SHORTEST_TEXT = 400
_ONLY_A_MARK = 2
_FEWEST_KEPT = 3
_ENDINGS = {
    "finished": [],
    "unrecorded": ["[The episode ends here, since this action's result is not known.]"],
    "limit": ["[The episode ran into its limit.]"],
}


def as_shown(message: Message) -> dict[str, Any]:
    shown: dict[str, Any] = {"role": message["role"], "content": text_of(message)}
    content = message.get("content")
    for part in content if isinstance(content, list) else ():
        if "text" not in part:
            media = part.get("type") in ("image_url", "input_audio", "file")
            shown["content"] += (
                f"\n[{part['type']} not shown]" if media else f"\n{json.dumps(part)}"
            )
    if calls := message.get("tool_calls"):
        shown["tool_calls"] = [call.get("function", call) for call in calls]
    return shown


def transcript(played: Trajectory, longest: int = 10**9) -> str:
    """An episode as text, with no message longer than `longest`."""
    lines = []
    for message in played.messages:
        if text := _clipped(text_of(message), longest):
            # Indented, so that no text can pass for another speaker's line.
            lines.append(f"{message['role']}: " + "\n  ".join(text.splitlines()))
        lines += [f"assistant calls {call.key}" for call in calls_in([message])]
    return "\n".join([*lines, *_ENDINGS[played.ending]])


def fitted(case: dict[str, Any], limit: int) -> tuple[dict[str, Any], bool]:
    """Return as much of the case as fits in `limit` characters, and whether any was left out.

    Long texts of the context lose their middle first, and then the conversation does. What is
    graded is cut only when the context has no more to give.
    """
    if _size(case) <= limit:
        return case, False
    graded = {name: value for name, value in case.items() if name in _GRADED}

    def shortened(longest: int, kept: int = limit, partly_kept: int = 0) -> dict[str, Any]:
        return {
            name: value if name in graded else _abridged(value, longest, kept, partly_kept)
            for name, value in case.items()
        }

    def with_graded_cut(longest: int) -> dict[str, Any]:
        context = shortened(min(longest, _SHORTEST_TEXT), _FEWEST_KEPT)
        return context | {name: _abridged(value, longest, limit) for name, value in graded.items()}

    def largest(build: Callable[[int], dict[str, Any]], least: int) -> int | None:
        """Return the largest number from `least` for which the case that is built still fits."""
        if _size(build(least)) > limit:
            return None
        larger = range(least + 1, limit)
        return least + bisect(larger, limit, key=lambda number: _size(build(number)))

    if longest := largest(shortened, _SHORTEST_TEXT):
        return shortened(longest), True
    kept = largest(partial(shortened, _SHORTEST_TEXT), _FEWEST_KEPT) or _FEWEST_KEPT
    # The space that is left goes to a part of one more message, or else to longer texts.
    if part := largest(partial(shortened, _SHORTEST_TEXT, kept), _ONLY_A_MARK):
        return shortened(_SHORTEST_TEXT, kept, part), True
    if longest := largest(partial(shortened, kept=kept), _ONLY_A_MARK):
        return shortened(longest, kept), True
    return with_graded_cut(largest(with_graded_cut, _ONLY_A_MARK) or _ONLY_A_MARK), True


def _abridged(value: Any, longest: int, kept: int, partly_kept: int = 0) -> Any:
    """Cut each text to `longest` characters, and a list to `kept` items from its two ends.

    With `partly_kept`, one more item stays, cut to that many characters.
    """
    if not isinstance(value, list):
        return _cut(value, longest)
    if len(value) <= kept:
        return [_cut(item, longest) for item in value]
    # The first two messages hold the instructions and the request.
    opening = [_cut(item, longest) for item in value[:2]]
    ending = [_cut(item, longest) for item in value[2 - kept :]]
    if partly_kept:
        ending.insert(0, _cut(value[1 - kept], partly_kept))
    left_out = len(value) - len(opening) - len(ending)
    gap: list[Any] = [f"[{left_out} items left out]"]
    if isinstance(value[0], dict):
        gap = [{"role": "note", "content": f"[{left_out} messages left out]"}]
    return opening + (gap if left_out else []) + ending


def _cut(item: Any, longest: int) -> Any:
    """Cut a text, or each field of a message. A long list of tool calls is cut as its JSON."""

    def cut(value: Any) -> Any:
        text = as_text(value)
        clipped = _clipped(text, longest)
        return clipped if len(clipped) < len(text) else value

    if isinstance(item, dict):
        return {name: cut(value) for name, value in item.items()}
    return cut(item)


def _size(value: object) -> int:
    """Count the characters as they are sent, where each "<" is escaped as six."""
    text = json.dumps(value, ensure_ascii=False)
    return len(text) + 5 * text.count("<")


def _clipped(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {name: _clipped(item, longest) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_clipped(item, longest) for item in value]
    if isinstance(value, str) and len(value) > longest:
        half = longest // 2
        return f"{value[:half]} [{len(value) - 2 * half} characters left out] {value[-half:]}"
    return value
