"""Parses JSON, and makes its values safe for any database."""

import json
import math
import re
from contextlib import suppress
from typing import Any

import orjson

from learning.errors import RecordError
from learning.types.json_size import (
    MAX_RECORD_VALUES,
    MAX_REQUEST_VALUES,
    start_of_excess,
    too_many_values,
)

MAX_DEPTH = 64
TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
# PostgreSQL refuses NUL, and UTF-8 cannot encode half of a surrogate pair.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
# orjson reserves over eight times a text's length, and ends the process if that is refused.
_LONG_TEXT = 1 << 20


class TooManyValues(RecordError):
    """JSON would take too much time and memory to parse."""


def parse_request(body: bytes, max_values: int = MAX_REQUEST_VALUES) -> Any:
    """Parse a request's body, unless it has too many values. Stored JSON has no such limit."""
    check_value_count(body, max_values)
    return parse_json(body)


def check_value_count(body: bytes, limit: int) -> None:
    """Raise TooManyValues if JSON holds more values than the limit."""
    if len(body) > limit:
        text = body.decode(json.detect_encoding(body), errors="replace")
        if start_of_excess(text, limit) is not None:
            raise TooManyValues(too_many_values(limit))


def parse_json(data: bytes | str) -> Any:
    """Parse JSON, or raise a RecordError that says what is wrong with it."""
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise RecordError("It is not UTF-8 text: save it as UTF-8.") from error
    except RecursionError as error:
        raise RecordError(TOO_DEEP) from error
    except ValueError as error:
        raise RecordError(f"It is not valid JSON: {error}.") from error


def dump_json(value: Any) -> bytes:
    """Encode a value as JSON in UTF-8."""
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # orjson refuses integers of more than 64 bits, and halves of surrogate pairs.
        return json.dumps(value).encode()


def parse_if_json(value: Any) -> Any:
    """Return the object or list that a string holds as JSON, and any other value as it is.

    A string with more values than a record may have stays a string.
    """
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        if start_of_excess(value, MAX_RECORD_VALUES) is not None:
            return value
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)


def storable_text(text: str) -> str:
    """Replace each character that a database cannot hold by the replacement character."""
    return _UNSTORABLE.sub("\ufffd", text)


def storable(value: Any, warnings: set[str]) -> Any:
    """Return a JSON value as PostgreSQL can hold it, and add what had to change to `warnings`."""
    # Nearly every value needs no change, and encoding it shows that faster than walking it.
    with suppress(orjson.JSONEncodeError):
        if _is_ordinary(value) and b"\\u0000" not in orjson.dumps(value):
            return value
    return _sanitise(value, warnings, depth=0)


def _is_ordinary(value: Any) -> bool:
    """Tell, a level at a time, whether a value is shallow and has no NaN, Infinity or long text."""
    level = [value]
    for _ in range(MAX_DEPTH):
        next_level: list[Any] = []
        for item in level:
            if type(item) is str:
                if len(item) > _LONG_TEXT:
                    return False
            elif isinstance(item, dict):
                next_level += item.values()
            elif isinstance(item, list):
                next_level += item
            elif isinstance(item, float) and not math.isfinite(item):
                return False
        if not next_level:
            return True
        level = next_level
    return False


def _sanitise(value: Any, warnings: set[str], depth: int) -> Any:
    """Walk a value, and replace its unstorable characters and its numbers that JSON lacks."""
    if isinstance(value, str):
        if "\x00" in value or (not value.isascii() and _UNSTORABLE.search(value)):
            warnings.add("A NUL or half a character was replaced with \ufffd.")
            return storable_text(value)
        return value

    if depth > MAX_DEPTH:
        raise RecordError(TOO_DEEP)
    if isinstance(value, dict):
        return {
            _sanitise(key, warnings, 0): _sanitise(item, warnings, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_sanitise(item, warnings, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        warnings.add("NaN or Infinity was replaced with null.")
        return None
    return value
