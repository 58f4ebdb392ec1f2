"""Finds what a prompt says about fields and their names. The patterns are English."""

import re

from learning.rewards.meaning.words import is_function_word, words_in

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_BEFORE_ITEM = r"(^[-*\d.) \t]*|[:,|/\"'`({*] ?|\. |\b(and|or|as) )(the |its |their )?"
_AFTER_ITEM = r"(\s*$| ?[.:,|/\"'`()}*]| (and|or|as|from|-) )"
_LIST_OF_NAMES = re.compile(r"\"\w+\" ?:|: \w+, \w+|\b(keys|fields):", re.IGNORECASE)
_EVERY_VALUE_COPIED = re.compile(
    r"\b(each|every|all|values)\b[^.\n]{0,80}"
    r"\b(verbatim|word for word|copied|exactly as (written|given|it appears|they appear))\b",
    re.IGNORECASE,
)
_LONGEST_NAME = 100


def is_mentioned(name: str, text: str) -> bool:
    """Say whether the text has the whole name. "table" is not mentioned by "book_table"."""
    return _is_found(name, text, before="", after="")


def is_listed(name: str, text: str) -> bool:
    """Say whether the text sets the name apart, as in a list or in quotes."""
    return _is_found(name, text, before=_BEFORE_ITEM, after=_AFTER_ITEM)


def is_called_a_list(name: str, text: str) -> bool:
    """Say whether the text has words such as "cities: a list" or "an array of cities"."""
    if _is_found(name, text, before="", after=r"[^.,;\n]{0,20}(\b(list|array)\b|\[)"):
        return True
    return _is_found(name, text, before=r"\b(list|array)\b[^.,;:\n]{0,20}", after="")


def lists_names(text: str) -> bool:
    """Say whether the text seems to spell out the fields of a reply."""
    return _LIST_OF_NAMES.search(text) is not None


def asks_for_copies(text: str) -> bool:
    """Say whether the text has a rule such as "give all values verbatim"."""
    return _EVERY_VALUE_COPIED.search(text) is not None


def _is_found(name: str, text: str, *, before: str, after: str) -> bool:
    words = words_in(_CAMEL_HUMP.sub(" ", name))
    if len(name) > _LONGEST_NAME or not words:
        return False
    if not before and not after and all(is_function_word(word) for word in words):
        return False

    spelling = "[ _-]?".join(re.escape(word) for word in words)
    pattern = rf"{before}(?<!\w){spelling}(?!\w){after}"
    return re.search(pattern, text, re.IGNORECASE | re.MULTILINE) is not None
