"""Pydantic AI's own messages, in which each part says who is speaking."""

from typing import Any

from learning.formats.parts import Json, is_list_of_objects

_ROLE_OF_PART = {"system-prompt": "system", "user-prompt": "user", "retry-prompt": "user"}
_REPLY_PARTS = ("text", "thinking", "tool-call")


def recognises(item: Any) -> bool:
    """Tell whether an item is one of Pydantic AI's requests or responses."""
    parts = item.get("parts") if isinstance(item, dict) else None
    if not (is_list_of_objects(parts) and parts):
        return False
    return all("part_kind" in part for part in parts)


def with_roles(item: Json, *, is_first: bool) -> list[Json]:
    """Return a request or a response as messages that have a `role` and typed parts."""
    parts = [part | {"type": part["part_kind"]} for part in item["parts"]]
    if item.get("kind") == "response" or parts[0]["type"] in _REPLY_PARTS:
        return [{"role": "assistant", "content": parts}]

    messages = [_message_of(part) for part in parts]
    # Every request repeats the instructions.
    if is_first and item.get("instructions"):
        messages.insert(0, {"role": "system", "content": item["instructions"]})
    return messages


def _message_of(part: Json) -> Json:
    if part.get("tool_name"):
        return {"role": "tool", "content": [part | {"type": "tool_result"}]}
    if role := _ROLE_OF_PART.get(part["type"]):
        return {"role": role, "content": part["content"]}
    return {"role": "user", "content": [part]}
