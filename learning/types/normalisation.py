"""Removes from a text what should not tell two conversations apart.

Stored hashes depend on the results, so they must not change.
"""

import re

_WORD = re.compile(r"[^\W_]+")
_ASCII_PUNCTUATION_TO_SPACE = {
    code: chr(code) if chr(code).isalnum() else " " for code in range(128)
}

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(st|nd|rd|th)?"
_VARIABLES = (
    # Dates: 2026-01-31, Monday, 31 January 2026, January 31st, and 31 January.
    r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}T?",
    r"(mon|tues|wednes|thurs|fri|satur|sun)day\b",
    rf"({_DAY} )?{_MONTH}( {_DAY}\b)?,? \d{{4}}",
    rf"{_MONTH} {_DAY}\b",
    rf"{_DAY} {_MONTH}",
    # An email address.
    r"[\w.+-]{1,64}@[\w.-]+",
    # An id: at least eight characters, five of them digits.
    r"(?=([a-z_-]{0,40}\d){5})[\w-]{8,}",
)
_VARIABLE = re.compile(rf"\b({'|'.join(_VARIABLES)})", re.IGNORECASE)

# A time counts as a variable only beside a date, since opening hours belong to the prompt.
_TIME = r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m\b|Z)?(\s?[+-]\d\d:\d\d)?"
_SEPARATOR = r"\W{0,3}(at |on )?"
_MASK_WITH_TIMES = re.compile(
    rf"({_TIME}{_SEPARATOR})?#({_SEPARATOR}(#|{_TIME}))*",
    re.IGNORECASE,
)


def mask_variables(text: str) -> str:
    """Replace each date with its time, each email address and each id by "#"."""
    masked = _VARIABLE.sub("#", text)
    return _MASK_WITH_TIMES.sub("#", masked)


def normalised_words(text: str) -> list[str]:
    """Return a text's words in lower case, without punctuation."""
    text = text.casefold()
    if text.isascii():
        # This gives the same words as the pattern does, and is faster.
        return text.translate(_ASCII_PUNCTUATION_TO_SPACE).split()
    return _WORD.findall(text)
