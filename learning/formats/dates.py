"""Dates as spreadsheets write them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial
from typing import Any

from dateutil import parser

from learning.errors import RecordError

# A spreadsheet counts days from this one, and calls the count a serial number.
_DAY_ZERO = datetime.fromisoformat("1899-12-30")
# From 1954 to 2119. As Unix time, these would all be on the first day of 1970.
_MIN_SERIAL = 20_000
_MAX_SERIAL = 80_000
_SECONDS_PER_DAY = 86_400
_MONTHS = 12
_MAX_LENGTH = 100
# dateutil fills in what a date lacks from a default, so a second default shows what it lacks.
_OTHER_DEFAULT = datetime.fromisoformat("1896-01-01")

_NUMBER = re.compile(r"\d+([.,]\d+)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d{6})?")
_NUMERIC_DATE = re.compile(
    r"(?<![\d./:-])(?P<first>\d\d?)(?P<separator>[./-]) ?"
    r"(?P<second>\d\d?)(?P=separator) ?(?P<year>\d{4}|\d\d)(?!\d)"
)
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s*[AP]M)?", re.IGNORECASE)
# People mean "UTC+8" as eight hours ahead. dateutil follows POSIX, which means the opposite.
_NAMED_OFFSET = re.compile(
    r"\(?(?:UTC|GMT)\s*([+-])\s*(\d\d?)(?::?(\d\d))?(?![\d.:])\)?(?:\s*\([^()]*\)$)?",
    re.IGNORECASE,
)
_OFFSET_AFTER_NAME = re.compile(r":\d\d.*[A-Za-z][+-]\d|(UTC|GMT)[+-]")


class DateOrder(StrEnum):
    """Which comes first in a date such as 01/02/2026."""

    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class AmbiguousDate(RecordError):
    """A date's day and month could be either way round."""


def separator_of(cell: Any) -> str:
    """Return what stands between a date's day and month, if both are numbers before the year."""
    date = _NUMERIC_DATE.search(str(cell)[:_MAX_LENGTH])
    return date["separator"] if date else ""


def settle_orders(cells: Iterable[Any]) -> dict[str, DateOrder]:
    """Return the order that a column's dates show, for each separator on which they agree.

    Dates with different separators were written by different programs or people.
    """
    shown = defaultdict[str, set[DateOrder]](set)
    for cell in cells:
        date = _NUMERIC_DATE.search(str(cell)[:_MAX_LENGTH])
        if date and (order := _only_possible_order(date)):
            shown[date["separator"]].add(order)
    return {separator: orders.pop() for separator, orders in shown.items() if len(orders) == 1}


def _only_possible_order(date: re.Match[str]) -> DateOrder | None:
    first = int(date["first"])
    second = int(date["second"])
    if first > _MONTHS >= second:
        return DateOrder.DAY_FIRST
    if second > _MONTHS >= first:
        return DateOrder.MONTH_FIRST
    return None


def is_date(cell: Any) -> bool:
    """Tell whether a cell holds a date, in whichever order. A small number does not."""
    try:
        moment = read_date(cell)
    except AmbiguousDate:
        return True
    except RecordError:
        # A date with an unknown zone is still a date, and its row is to be refused.
        return re.search(r"\d[./-]\d\d?[./-]\d", str(cell)[:_MAX_LENGTH]) is not None
    is_small_number = re.fullmatch(r"\d{1,8}([.,]\d+)?", str(moment))
    return not is_small_number


def is_time_of_day(cell: Any) -> bool:
    """Tell whether a cell holds a time without a date, such as "9:15" or "9:15 PM"."""
    return _CLOCK.fullmatch(str(cell)) is not None


def read_date(cell: Any, order: DateOrder | None = None) -> Any:
    """Return a cell's time in ISO 8601, or as it came if it is Unix time.

    Without an `order`, a date that could be read in two ways raises `AmbiguousDate`.
    """
    text = str(cell)
    if not _NUMBER.fullmatch(text) or _COMPACT_DATE.fullmatch(text):
        return _parse_date(text, order).isoformat()

    number = float(text.replace(",", "."))
    if _MIN_SERIAL < number < _MAX_SERIAL:
        since_day_zero = timedelta(seconds=round(number * _SECONDS_PER_DAY))
        return (_DAY_ZERO + since_day_zero).isoformat()
    return cell


def _parse_date(text: str, order: DateOrder | None) -> datetime:
    quoted = repr(text[:40])
    advice = f"Write the time {quoted} as 2026-01-31 09:00, with an offset if it is not UTC."
    if len(text) > _MAX_LENGTH:
        raise RecordError(advice)
    date = _NUMERIC_DATE.search(text)
    if order and date and _only_possible_order(date) not in (None, order):
        raise RecordError(f"The time {quoted} is not {order}.")

    if re.match(r"\d{4}", text):
        order = DateOrder.MONTH_FIRST
    orders = [order] if order else list(DateOrder)
    text = _NAMED_OFFSET.sub(_plain_offset, text.replace("\N{MINUS SIGN}", "-"))
    if _OFFSET_AFTER_NAME.search(text):
        raise RecordError(advice)

    parse = partial(parser.parse, text, tzinfos=_offset_of_zone)
    try:
        readings = {
            parse(default=_DAY_ZERO, dayfirst=tried == DateOrder.DAY_FIRST) for tried in orders
        }
        is_whole = parse(default=_DAY_ZERO).isoformat() == parse(default=_OTHER_DEFAULT).isoformat()
    except (ValueError, ArithmeticError) as error:
        raise RecordError(advice) from error

    if not is_whole:
        raise RecordError(f"Its date has no year, month or day. {advice}")
    if len(readings) > 1:
        raise AmbiguousDate(
            f"The day and month of {quoted} could be either way round, and the other rows do not "
            "settle it. Choose the order of dates, in the upload's preview or with --date-order."
        )
    return readings.pop()


def _plain_offset(offset: re.Match[str]) -> str:
    sign, hours, minutes = offset.groups("00")
    return f" {sign}{hours:0>2}:{minutes}"


def _offset_of_zone(name: str | None, seconds: int | None) -> int | None:
    """Refuse a zone that is only named, as "CST" can be in China, Cuba or Chicago."""
    if name and seconds is None:
        raise ValueError(f"the time zone {name} is not known")
    return seconds
