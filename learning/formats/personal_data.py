"""Finds email addresses, phone numbers, card numbers and secret keys in text."""

import re

import regex

# A value may follow a written-out line break, as in a Python repr.
_ESCAPE = r"(?<=\\[nrt])"
# A number must not be part of a longer word, number or id.
_START = rf"(?:{_ESCAPE}|(?<![0-9A-Za-z_+]|[0-9A-Za-z]-|\d\.))"
_END = r"(?![0-9A-Za-z_]|[.-]\d|-[0-9a-f]{4})"
# Scripts without spaces are left out, because an address would take the whole sentence.
_LETTER = r"\p{Latin}\p{Cyrillic}\p{Greek}"
# A character of an email address, before the @.
_LOCAL = rf"[{_LETTER}0-9_.+-]"
# Typographic spaces and hyphens. Each becomes one character, so positions stay the same.
_TO_ASCII = str.maketrans("\u00a0\u2009\u202f\u2010\u2011\u2012\u2013", "   ----")

_KEYS = (
    r"(?:[spr]k[-_]|tw_|hf_|gh[opsur]_|github_pat_|glpat-|xox[abeprs]-|AIza)[\w-]{20,}+",
    r"A[KS]IA[0-9A-Z]{16}",
    r"eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+",
    r"(?<=Bearer )[\w.~+/=-]{20,}+",
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?",
)
_CARDS = (r"\d{13,19}", r"\d{4}(?:[ -]\d{4}){3}", r"\d{4}[ -]\d{6}[ -]\d{4,5}")
_PHONES = (
    r"\+\d(?:[ .()-]{0,2}\d){7,14}",
    r"(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}",
    r"\(?0\d{1,4}\)?[ -](?:\d{3,4}[ -]?\d{3,4}|\d\d(?:[ .-]\d\d){3})",
    # Bare digits may as well be an order's number.
    r"(?=\d{7})(?<=(?i:phone|mobile|\btel\b|\bcall me|\btext me)[^\d\n]{0,16})\d{7,15}",
)

# In this order, since a key or a card can hold what looks like a phone number.
PATTERNS: dict[str, regex.Pattern[str]] = {
    "key": regex.compile(rf"(?:{_ESCAPE}|(?<![\w-]))(?:{'|'.join(_KEYS)})", regex.ASCII),
    "email": regex.compile(
        rf"(?:{_ESCAPE}|(?<!{_LOCAL})(?!(?<=\\)[nrt])){_LOCAL}++(?:@|%40)"
        rf"(?:[{_LETTER}0-9-]++\.){{1,8}}[{_LETTER}]{{2,}}"
    ),
    "card": regex.compile(rf"{_START}(?=[2-6])(?:{'|'.join(_CARDS)}){_END}"),
    "phone": regex.compile(rf"{_START}(?:{'|'.join(_PHONES)}){_END}"),
}
# Most text has nothing to mask, which these show many times faster.
_DIGITS = re.compile(r"\d[\d ().-]{6}")
_HINTS: dict[str, re.Pattern[str]] = {
    "key": re.compile(r"[-_]|AIza|A[KS]IA|eyJ|Bearer "),
    "email": re.compile("@|%40"),
    "card": _DIGITS,
    "phone": _DIGITS,
}

_PHONE_FIELD_NAME = regex.compile(r"(?i)(phone|mobile|(?<![a-z])tel)s?([ ._-]?(number|no)s?)?$")
_ANY_NUMBER = regex.compile(r"[+(]?\d[\d ().-]{6,20}")


def find_personal_data(kind: str, text: str) -> list[regex.Match[str]]:
    """Return the matches of one kind in order, none of them overlapping another.

    Their positions are those in `text`, but their own text has plain spaces and hyphens.
    """
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    if not _HINTS[kind].search(text):
        return []

    matches = []
    end = 0
    is_card = kind == "card"
    # A card can begin inside digits that fail its check, so overlapping matches are tried.
    for match in PATTERNS[kind].finditer(text, overlapped=is_card):
        if match.start() < end:
            continue
        if is_card and not _passes_luhn_check(match[0]):
            continue
        matches.append(match)
        end = match.end()
    return matches


def is_phone_field(name: str, value: str) -> bool:
    """Tell whether a field holds a number, and its name says that it is a phone number."""
    return bool(_ANY_NUMBER.fullmatch(value) and _PHONE_FIELD_NAME.search(name))


def _passes_luhn_check(number: str) -> bool:
    """Tell whether a number ends in the check digit that a payment card's would have."""
    digits = [int(character) for character in number if character.isdecimal()]
    total = 0
    for place, digit in enumerate(reversed(digits)):
        if place % 2 == 1:
            digit *= 2
        total += digit // 10 + digit % 10
    return total % 10 == 0
