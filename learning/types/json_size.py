"""Measures JSON, whose cost in time and memory its length does not show.

Three bytes, `{},`, become an object of 72. Indenting adds two spaces to a line for each level.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

MAX_RECORD_VALUES = 1_000_000
MAX_OTLP_VALUES = 2_000_000
"""An OTLP request is a batch of records, and its sender drops one that is refused."""
MAX_REQUEST_VALUES = 250_000
"""The limit for the gateway and the API. A conversation of 200 turns has a few thousand."""

# A match ends at a comma or an opening bracket. A broken string ends with its line.
_UP_TO_NEXT_VALUE = re.compile(r'(?:[^",\[{]++|"(?:[^"\\\n]++|\\.?)*+"?)*+([,\[{]?)')


def too_many_values(limit: int) -> str:
    """Return the cause with which JSON is refused for its number of values."""
    return f"It holds more than {limit:,} JSON values."


def start_of_excess(text: str, limit: int) -> int | None:
    """Return where JSON text passes `limit` values, or None if it does not. Nothing is parsed.

    Each comma and each opening bracket outside a string counts as one value.
    """
    if len(text) <= limit or text.count(",") + text.count("[") + text.count("{") <= limit:
        return None
    excess = next(islice(_UP_TO_NEXT_VALUE.finditer(text), limit, None), None)
    return excess.start(1) if excess and excess[1] else None


def values_by_level(value: Any) -> Iterator[int]:
    """Yield how many values parsed JSON has at each level of nesting, from the outermost."""
    level = [value]
    while level:
        yield len(level)
        below: list[Any] = []
        for item in level:
            if isinstance(item, dict):
                below.extend(item.values())
            elif isinstance(item, list):
                below.extend(item)
        level = below
