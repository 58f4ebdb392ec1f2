"""Finds a JSON value in a text, even where it is written in another way."""

import calendar
import re
from decimal import Decimal

from learning.rewards.grounding.context import Context
from learning.rewards.meaning.words import words_in

_NUMBER = re.compile(r"[-+$€£¥ ]*(\d{1,3}(,\d{3})+|\d+)(\.\d+)?[ %]*")
_TIME = r"(?P<hour>\d\d?):(?P<minute>\d\d)(:\d\d(\.\d+)?)?(Z|[-+]\d\d:?\d\d)?"
_CLOCK_TIME = re.compile(_TIME)
_ISO_DATE = re.compile(rf"\d{{4}}-(?P<month>0[1-9]|1[0-2])-(?P<day>\d\d)([T ]{_TIME})?")
_RELATIVE_DAYS = {"today", "tonight", "tomorrow", "yesterday", "week", "weekend", "days"}.union(
    day.casefold() for day in calendar.day_name
)
# Shorter runs of characters occur by chance once the spaces are gone.
_SHORTEST_RESPACED = 6
_HOURS_ON_A_CLOCK = 12
_FEWEST_WORDS_IN_SENTENCE = 6


def occurs_in(value: str | float, context: Context) -> bool:
    """Say whether the context has the value: as words, as a number, or as a date or time."""
    text = str(value).strip()
    if _occurs_unspaced(text, context):
        return True
    if _NUMBER.fullmatch(text):
        return _plain_number(text) in context.mentions or _occurs_respaced(text, context)
    if context.has_phrase(text) or _occurs_respaced(text, context):
        return True

    date = _ISO_DATE.fullmatch(text)
    if date:
        return _has_day(date, context) and _has_time(date, context)
    time = _CLOCK_TIME.fullmatch(text)
    return time is not None and _has_time(time, context)


def may_be_worked_out(value: str | float, context: Context) -> bool:
    """Say whether the value is a date that may stand for words such as "tomorrow"."""
    is_date = _ISO_DATE.fullmatch(str(value).strip()) is not None
    return is_date and not _RELATIVE_DAYS.isdisjoint(context.mentions)


def is_sentence(text: str) -> bool:
    """Say whether a value is long enough to be in the reply's own words."""
    return len(text.split()) >= _FEWEST_WORDS_IN_SENTENCE


def _plain_number(text: str) -> str:
    """Write a number as `facts_in` does: "$1,200.50" is "1200.5"."""
    digits = format(Decimal(re.sub(r"[^\d.]", "", text)), "f")
    if "." in digits:
        return digits.rstrip("0").rstrip(".")
    return digits


def _occurs_unspaced(text: str, context: Context) -> bool:
    """Find a value in a language that puts no spaces between its words, such as Chinese."""
    if not words_in(text) or text not in context.text:
        return False
    whole_value = rf"(?<![A-Za-z0-9]){re.escape(text)}(?![A-Za-z0-9])"
    return re.search(whole_value, context.text) is not None


def _occurs_respaced(text: str, context: Context) -> bool:
    """Find "5551234567" in "(555) 123-4567", but not in a longer number."""
    joined = "".join(words_in(text))
    if len(joined) < _SHORTEST_RESPACED:
        return False

    for start, word in enumerate(context.words):
        run = word
        end = start + 1
        while len(run) < len(joined) and joined.startswith(run) and end < len(context.words):
            run += context.words[end]
            end += 1
        if run == joined:
            return True
    return False


def _has_day(date: re.Match[str], context: Context) -> bool:
    """Look for the day and the month. People often leave the year out."""
    month = int(date["month"])
    spellings = {str(month), calendar.month_name[month].casefold()}
    has_month = not spellings.isdisjoint(context.mentions)
    return has_month and str(int(date["day"])) in context.mentions


def _has_time(time: re.Match[str], context: Context) -> bool:
    """Look for the hour, on either clock, and the minute. Midnight stands for no time."""
    hour = int(time["hour"] or 0)
    minute = int(time["minute"] or 0)
    if hour == minute == 0:
        return True

    spellings = {str(hour), str(hour % _HOURS_ON_A_CLOCK or _HOURS_ON_A_CLOCK)}
    if hour == _HOURS_ON_A_CLOCK:
        spellings.add("noon")
    has_hour = not spellings.isdisjoint(context.mentions)
    return has_hour and (minute == 0 or str(minute) in context.mentions)
