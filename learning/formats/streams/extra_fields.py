"""Adds up the fields of a chat stream's deltas, including those that only one provider has.

A provider may want its own fields back in the next request, as Gemini does its thought signatures.
"""

from typing import Any

from learning.formats.parts import EMPTY_VALUES, Json

# These texts arrive in pieces. Any other, such as a signature, comes whole and may be repeated.
_STREAMED_TEXTS = (
    "arguments",
    "data",
    "reasoning",
    "reasoning_content",
    "reasoning_text",
    "refusal",
    "summary",
    "text",
    "thinking",
    "tool_plan",
    "transcript",
)
# OpenRouter and LiteLLM stream each block of reasoning as several items of a list.
_STREAMED_BLOCKS = ("reasoning.text", "reasoning.summary", "thinking")


def add_fields(whole: Json, piece: Json) -> None:
    """Add a delta's fields to what has arrived so far. The delta itself is never changed."""
    for name, value in piece.items():
        if value in EMPTY_VALUES:
            continue
        if isinstance(value, dict):
            add_fields(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            _add_items(whole.setdefault(name, []), value)
        elif name in _STREAMED_TEXTS:
            whole[name] = whole.get(name, "") + value
        else:
            whole[name] = value


def _add_items(items: list[Any], new_items: list[Any]) -> None:
    for item in new_items:
        if not _is_streamed_block(item):
            items.append(item)
            continue
        if not (items and _continues(items[-1], item)):
            items.append({})
        add_fields(items[-1], item)


def _is_streamed_block(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") in _STREAMED_BLOCKS


def _continues(block: Json, piece: Json) -> bool:
    """Tell whether a piece belongs to a block. Where there is no index, a signature ends one."""
    if block.get("type") != piece["type"] or block.get("index") != piece.get("index"):
        return False
    return "index" in block or "signature" not in block
