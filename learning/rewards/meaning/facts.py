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
_NUMBER_WORDS = {word: number for number, word in enumerate(_UP_TO_NINETEEN.split())} | {
    word: 10 * number for number, word in enumerate(_TENS.split(), 2)
}
_SPELLED_NUMBER = re.compile(
    rf"\b({_TENS.replace(' ', '|')})([- ]({'|'.join(_UP_TO_NINETEEN.split()[1:10])}))?\b"
    rf"|\b({_UP_TO_NINETEEN.replace(' ', '|')})\b",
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


@dataclass(frozen=True)
class Fact:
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
        before = text[max(0, token.start() - 8) : token.start()]
        if fact := _fact_of(token[0], opens_sentence=bool(_SENTENCE_START.search(before))):
            facts.append(fact)
    return facts


def new_facts(text: str, known: str) -> list[Fact]:
    """Return the facts of `text` that `known` does not mention."""
    mentioned = {fact.value for fact in facts_in(known)} | set(words_in(known))
    return [fact for fact in facts_in(text) if fact.value.casefold() not in mentioned]


def changed_fact(reference: str, reply: str) -> tuple[Fact, Fact] | None:
    """Return a fact that the reply lacks, and another of its kind that it has instead."""
    added = {fact.kind: fact for fact in reversed(new_facts(reply, reference))}
    for lost in new_facts(reference, reply):
        if lost.kind in added:
            return lost, added[lost.kind]
    return _respelled_name(reference, reply)


def differ_in_signs(one: str, other: str) -> bool:
    """Return whether the same words have other signs, as "x < 5" and "x > 5" do."""
    return words_in(one) == words_in(other) and _SIGN.findall(one) != _SIGN.findall(other)


def _respelled_name(reference: str, reply: str) -> tuple[Fact, Fact] | None:
    """Find "Marta" for "Maria" at the start of a sentence, where a capital shows no name."""
    added = _capitalised_only_in(reply, reference)
    for lost in _capitalised_only_in(reference, reply):
        for name in get_close_matches(lost, added, n=1, cutoff=0.8):
            return Fact("name", lost), Fact("name", name)
    return None


def _capitalised_only_in(text: str, other: str) -> list[str]:
    known = terms_in(other)
    return [word for word in _CAPITALISED.findall(text) if terms_in(word) - known]


def _fact_of(token: str, *, opens_sentence: bool) -> Fact | None:
    word = token.casefold()
    if number := _NUMBER.fullmatch(token):
        digits = format(Decimal(number[1].replace(",", "")), "f")
        return Fact("number", digits.rstrip("0").rstrip(".") if "." in digits else digits)
    if re.search(r"[\d@]", token):
        return Fact("id", word)
    if word.removesuffix("s") in _WEEKDAYS:
        return Fact("date", word.removesuffix("s"))
    if not token[0].isupper() or is_function_word(word) or word == "pm":
        return None
    if word == "may" and opens_sentence:
        return None
    for month in _MONTHS:
        if word in (month, month[:3]):
            return Fact("date", month)
    return None if opens_sentence else Fact("name", token)


def _date_in_words(date: re.Match[str]) -> str:
    return f"{date[3]} {_MONTHS[int(date[2]) - 1].title()} {date[1]}"


def _number_in_digits(number: re.Match[str]) -> str:
    return str(sum(_NUMBER_WORDS.get(word, 0) for word in words_in(number[0])))
