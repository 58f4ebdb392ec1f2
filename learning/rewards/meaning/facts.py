"""Finds the numbers, ids, dates and names in a text, which must not change in a paraphrase.

An entailment model often misses one changed digit, so these are compared by code.
"""

import calendar
import re
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from typing import Literal

from learning.rewards.meaning.words import is_function_word, terms_in, words_in

Kind = Literal["number", "id", "date", "name"]

_MONTHS = [month.casefold() for month in calendar.month_name[1:]]
_WEEKDAYS = [day.casefold() for day in calendar.day_name]
_UP_TO_NINETEEN = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL_NUMBERS = {word: number for number, word in enumerate(_UP_TO_NINETEEN.split())}
_ROUND_NUMBERS = {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_NUMBER_WORDS = _SMALL_NUMBERS | _ROUND_NUMBERS
_ANY_DIGIT_WORD = "one|two|three|four|five|six|seven|eight|nine"
_ANY_SMALL_NUMBER = "|".join(_SMALL_NUMBERS)
_ANY_ROUND_NUMBER = "|".join(_ROUND_NUMBERS)
_SPELLED_NUMBER = re.compile(
    rf"\b({_ANY_ROUND_NUMBER})([- ]({_ANY_DIGIT_WORD}))?\b|\b({_ANY_SMALL_NUMBER})\b",
    re.IGNORECASE,
)
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
_WHOLE_HOUR = re.compile(r"(?<=\d):00\b|:00(?=[ap]m)")
_LIST_NUMBER = re.compile(r"^[ \t]*\d+[.)] ", re.MULTILINE)
_TOKEN = re.compile(r"[\w.+-]{1,64}@[\w.-]*\w|\d+(?:,\d{3})*(?:\.\d+)?\w*|\w+")
_NUMBER = re.compile(r"(\d[\d,]*(?:\.\d+)?)[a-z]{0,3}")
_CAPITALISED = re.compile(r"\b[A-Z][a-z]+\b")
_SIGN = re.compile(r"[<>=+$€£¥%]|(?<!\w)-(?=\d)")
_SENTENCE_START = re.compile(r"(^|[.!?:\n])\W*$")
_LOOK_BEHIND = 8
_SIMILAR_NAMES = 0.8


@dataclass(frozen=True)
class Fact:
    """A detail of a text, in one standard spelling."""

    kind: Kind
    value: str


def facts_in(text: str) -> list[Fact]:
    """Return a text's facts in order, each in one spelling: "nine" and "9:00" are both 9."""
    text = _LIST_NUMBER.sub("", text)
    text = _WHOLE_HOUR.sub("", text)
    text = _ISO_DATE.sub(_date_in_words, text)
    text = _SPELLED_NUMBER.sub(_number_in_digits, text)

    facts = []
    for token in _TOKEN.finditer(text):
        start = token.start()
        before = text[max(0, start - _LOOK_BEHIND) : start]
        opens_sentence = _SENTENCE_START.search(before) is not None
        fact = _fact_of(token[0], opens_sentence=opens_sentence)
        if fact:
            facts.append(fact)
    return facts


def new_facts(text: str, known: str) -> list[Fact]:
    """Return the facts of `text` that `known` does not mention."""
    mentioned = {fact.value for fact in facts_in(known)}
    mentioned.update(words_in(known))
    return [fact for fact in facts_in(text) if fact.value.casefold() not in mentioned]


def changed_fact(reference: str, reply: str) -> tuple[Fact, Fact] | None:
    """Return a fact that the reply lacks, and another of its kind that it has instead."""
    first_added: dict[Kind, Fact] = {}
    for fact in new_facts(reply, reference):
        first_added.setdefault(fact.kind, fact)

    for lost in new_facts(reference, reply):
        if lost.kind in first_added:
            return lost, first_added[lost.kind]
    return _respelled_name(reference, reply)


def differ_in_signs(one: str, other: str) -> bool:
    """Return whether the same words have other signs, as "x < 5" and "x > 5" do."""
    if words_in(one) != words_in(other):
        return False
    return _SIGN.findall(one) != _SIGN.findall(other)


def _respelled_name(reference: str, reply: str) -> tuple[Fact, Fact] | None:
    """Find "Marta" for "Maria" at the start of a sentence, where a capital shows no name."""
    added = _capitalised_only_in(reply, reference)
    for lost in _capitalised_only_in(reference, reply):
        similar = get_close_matches(lost, added, n=1, cutoff=_SIMILAR_NAMES)
        if similar:
            return Fact("name", lost), Fact("name", similar[0])
    return None


def _capitalised_only_in(text: str, other: str) -> list[str]:
    known = terms_in(other)
    return [word for word in _CAPITALISED.findall(text) if terms_in(word) - known]


def _fact_of(token: str, *, opens_sentence: bool) -> Fact | None:
    """Return the fact that a token states, if it states one."""
    number = _NUMBER.fullmatch(token)
    if number:
        return Fact("number", _plain_digits(number[1]))

    word = token.casefold()
    if re.search(r"[\d@]", token):
        return Fact("id", word)

    singular = word.removesuffix("s")
    if singular in _WEEKDAYS:
        return Fact("date", singular)

    # Only a capital tells a month or a name from an ordinary word.
    if not token[0].isupper() or is_function_word(word) or word == "pm":
        return None
    if word == "may" and opens_sentence:
        return None
    for month in _MONTHS:
        if word in (month, month[:3]):
            return Fact("date", month)

    if opens_sentence:
        return None
    return Fact("name", token)


def _plain_digits(number: str) -> str:
    """Write a number without separators or needless zeros: "1,200.50" is "1200.5"."""
    value = Decimal(number.replace(",", ""))
    digits = format(value, "f")
    if "." in digits:
        return digits.rstrip("0").rstrip(".")
    return digits


def _date_in_words(date: re.Match[str]) -> str:
    year, month, day = date.groups()
    month_name = _MONTHS[int(month) - 1].title()
    return f"{day} {month_name} {year}"


def _number_in_digits(number: re.Match[str]) -> str:
    parts = [_NUMBER_WORDS.get(word, 0) for word in words_in(number[0])]
    return str(sum(parts))
