"""Splits JSON or JSON Lines into records, and makes their values safe for any database."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

MAX_DEPTH = 64
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class RecordError(ValueError):
    """Why one record is refused."""


def parse_json(data: bytes | str) -> Any:
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise RecordError("It is not UTF-8 text: save it as UTF-8.") from error
    except RecursionError as error:
        raise RecordError(f"It is nested more than {MAX_DEPTH} levels deep.") from error
    except ValueError as error:
        raise RecordError(f"It is not valid JSON: {error}.") from error


def split_records(body: bytes) -> Iterator[Any]:
    """Each record of an object, an array or JSON Lines, or the RecordError in its place."""
    try:
        whole = parse_json(body)
    except RecordError as error:
        encoding = json.detect_encoding(body)
        if not encoding.startswith("utf-8"):
            body = body.decode(encoding, "replace").encode()
        lines = body.removeprefix(b"\xef\xbb\xbf").splitlines()
        # One broken document, spread over lines, is one error and not one for each line.
        opening = next((line.strip() for line in lines if line.strip()), b"")
        yield from [error] if opening[:1] == b"[" or opening == b"{" else _parse_lines(lines)
    else:
        yield from whole if isinstance(whole, list) else [whole]


def _parse_lines(lines: Iterable[bytes]) -> Iterator[Any]:
    for line in lines:
        if line.strip():
            try:
                yield parse_json(line)
            except RecordError as error:
                yield error


def storable_text(text: str) -> str:
    return _UNSTORABLE.sub("\ufffd", text)


def storable(value: Any, warnings: set[str], depth: int = 0) -> Any:
    """A copy that PostgreSQL can hold. What had to change is added to `warnings`."""
    if depth > MAX_DEPTH:
        raise RecordError(f"It is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, dict):
        return {storable(k, warnings): storable(v, warnings, depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [storable(item, warnings, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        warnings.add("NaN or Infinity was replaced with null.")
        return None
    if isinstance(value, str) and _UNSTORABLE.search(value):
        warnings.add("A NUL or half a character was replaced with \ufffd.")
        return storable_text(value)
    return value
