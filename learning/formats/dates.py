"""Dates as spreadsheets write them."""

import re
import warnings
from datetime import datetime, timedelta
from typing import Any

from dateutil import parser

from learning.errors import RecordError

# A spreadsheet counts days from this one, and calls the count a serial number.
_DAY_ZERO = datetime.fromisoformat("1899-12-30")
# From 1954 to 2119. As Unix time, these would all be on the first day of 1970.
_MIN_SERIAL = 20_000
_MAX_SERIAL = 80_000
_SECONDS_PER_DAY = 86_400


def read_date(cell: Any) -> Any:
    """Return a cell's time in ISO 8601, or as it came if it is Unix time.

    A date that could be read in two ways is refused.
    """
    text = str(cell)
    if not re.fullmatch(r"\d+([.,]\d+)?", text):
        return _parse_date(text).isoformat()

    number = float(text.replace(",", "."))
    if _MIN_SERIAL < number < _MAX_SERIAL:
        since_day_zero = timedelta(seconds=round(number * _SECONDS_PER_DAY))
        return (_DAY_ZERO + since_day_zero).isoformat()
    return cell


def _parse_date(text: str) -> datetime:
    """Parse a written date. If its day and month could swap, both readings must agree."""
    advice = f"Write the time {text[:40]!r} as 2026-01-31 09:00, with an offset if it is not UTC."
    begins_with_year = re.match(r"\d{4}", text)
    try:
        # dateutil only warns of a time zone that it does not know.
        with warnings.catch_warnings(action="error"):
            readings = {parser.parse(text, default=_DAY_ZERO, dayfirst=False)}
            if not begins_with_year:
                readings.add(parser.parse(text, default=_DAY_ZERO, dayfirst=True))
    except (ValueError, OverflowError, Warning) as error:
        raise RecordError(advice) from error

    if len(readings) > 1:
        raise RecordError(f"Its day and month could be either way round. {advice}")
    moment = readings.pop()
    if moment.year == _DAY_ZERO.year:
        raise RecordError(f"Its date has no year. {advice}")
    return moment
