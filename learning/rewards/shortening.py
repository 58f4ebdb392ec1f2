"""Fits a conversation into a judge's limit, with a mark wherever something is left out."""

import json
from typing import Any

from learning.types import Message, Trajectory, text_of
from learning.types.tool_calls import calls_in

SHORTENED = "(Judged on a shortened conversation.)"
_SHORTEST_TEXT = 400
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
    """Long texts lose their middle first, and then its "conversation" does."""
    longest, short = limit, case
    while _size(short) > limit and longest > _SHORTEST_TEXT:
        longest = max(_SHORTEST_TEXT, longest * 2 // 3)
        short = _clipped(case, longest)
    messages, kept = short["conversation"], len(short["conversation"])
    while _size(short) > limit and kept > 3:
        kept = max(3, kept * 4 // 5)
        gap = {"role": "note", "content": f"[{len(messages) - kept} messages left out]"}
        short = short | {"conversation": [*messages[:2], gap, *messages[2 - kept :]]}
    return short, short != case


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def _clipped(value: Any, longest: int) -> Any:
    if isinstance(value, dict):
        return {name: _clipped(item, longest) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_clipped(item, longest) for item in value]
    if isinstance(value, str) and len(value) > longest:
        half = longest // 2
        return f"{value[:half]} [{len(value) - 2 * half} characters left out] {value[-half:]}"
    return value
