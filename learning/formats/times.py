"""Reads the start and end of a call, which logs give as Unix times or as text."""

from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError

from learning.errors import RecordError
from learning.formats.native import Moment

_MOMENT: TypeAdapter[datetime] = TypeAdapter(Moment)
_MAX_QUOTED_TIME = 40


def read_time(value: Any) -> datetime:
    """Return a time in UTC, or raise a RecordError."""
    try:
        return _MOMENT.validate_python(value)
    except ValidationError as error:
        quoted = repr(value)[:_MAX_QUOTED_TIME]
        raise RecordError(f"The time {quoted} is neither Unix time nor ISO 8601.") from error


def latency_ms(start: Any, end: Any) -> int | None:
    """Return the milliseconds between two times, or None if either is missing."""
    if not (start and end):
        return None
    duration = read_time(end) - read_time(start)
    return max(0, round(1000 * duration.total_seconds()))
