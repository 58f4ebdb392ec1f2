"""Parses JSON, and makes its values safe for any database."""

import json
import math
import re
from contextlib import suppress
from typing import Any

import orjson

from learning.errors import RecordError

MAX_DEPTH = 64
TOO_DEEP = f"It is nested more than {MAX_DEPTH} levels deep."
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def parse_json(data: bytes | str) -> Any:
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise RecordError("It is not UTF-8 text: save it as UTF-8.") from error
    except RecursionError as error:
        raise RecordError(TOO_DEEP) from error
    except ValueError as error:
        raise RecordError(f"It is not valid JSON: {error}.") from error


def dump_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        # A whole number of more than 64 bits, or half a character.
        return json.dumps(value).encode()


def unwrap(value: Any) -> Any:
    """The object or list that a string holds as JSON. Any other value is returned as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def storable_text(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def storable(value: Any, warnings: set[str]) -> Any:
    """The value as PostgreSQL can hold it. What had to change is added to `warnings`."""
    # Nearly every value needs no change, and encoding it shows that faster than walking it.
    with suppress(orjson.JSONEncodeError):
        text = orjson.dumps(value)
        shallow = text.count(b"{") + text.count(b"[") <= MAX_DEPTH
        if shallow and b"\\u0000" not in text and b"null" not in text:
            return value
    return _mended(value, warnings, 0)


def _mended(value: Any, warnings: set[str], depth: int) -> Any:
    if isinstance(value, str):
        if "\x00" in value or (not value.isascii() and _UNSTORABLE.search(value)):
            warnings.add("A NUL or half a character was replaced with \ufffd.")
            return storable_text(value)
        return value
    if depth > MAX_DEPTH:
        raise RecordError(TOO_DEEP)
    if isinstance(value, dict):
        return {_mended(k, warnings, 0): _mended(v, warnings, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [_mended(item, warnings, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        warnings.add("NaN or Infinity was replaced with null.")
        return None
    return value
