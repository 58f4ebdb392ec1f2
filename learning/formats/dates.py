"""Dates as spreadsheets write them."""

import re
import warnings
from datetime import datetime, timedelta
from typing import Any

from dateutil import parser

from learning.errors import RecordError

_DAY_ZERO = datetime.fromisoformat("1899-12-30")
# From 1954 to 2119. As Unix time, these would all be on the first day of 1970.
_SERIALS = (20_000, 80_000)


def read_date(cell: Any) -> Any:
    """ISO 8601, or Unix time as it came."""
    text = str(cell)
    if re.fullmatch(r"\d+([.,]\d+)?", text):
        number = float(text.replace(",", "."))
        if _SERIALS[0] < number < _SERIALS[1]:
            return (_DAY_ZERO + timedelta(seconds=round(number * 86_400))).isoformat()
        return cell
    advice = f"Write the time {text[:40]!r} as 2026-01-31 09:00, with an offset if it is not UTC."
    try:
        with warnings.catch_warnings(action="error"):
            orders = (False,) if re.match(r"\d{4}", text) else (False, True)
            readings = {parser.parse(text, default=_DAY_ZERO, dayfirst=order) for order in orders}
    except (ValueError, OverflowError, Warning) as error:
        raise RecordError(advice) from error
    if len(readings) > 1:
        raise RecordError(f"Its day and month could be either way round. {advice}")
    if (moment := readings.pop()).year == _DAY_ZERO.year:
        raise RecordError(f"Its date has no year. {advice}")
    return moment.isoformat()
