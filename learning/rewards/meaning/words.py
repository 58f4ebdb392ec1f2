"""The words of a text, and how far two texts share them. The word lists are English."""

import re

from Stemmer import Stemmer

_WORD = re.compile(r"[^\W_]+")
_NEGATION = re.compile(r"\b(no|not|non|never|none|nothing|cannot|without|unable)\b|n['’]t\b", re.I)
# Published stop lists also drop words that decide an answer, such as "not", "before" and "two".
_FUNCTION_WORDS = re.compile(
    r"an?|the|and|or|of|to|from|in|on|at|by|for|with|as|about|that|this|these|those|there|so"
    r"|is|are|was|were|be|been|am|do|does|did|has|have|had|will|would|can|could|s|t|ll|re|ve|d|m"
    r"|i|me|my|you|your|we|us|our|it|its|he|his|she|her|they|them|their|how|what|which|please"
)
_LONGEST_QUOTE = 80


def words_in(text: str) -> list[str]:
    """Return the text's runs of letters and digits, in lower case."""
    return _WORD.findall(text.casefold())


def is_function_word(word: str) -> bool:
    """Say whether a word serves only the grammar, as "the" and "of" do."""
    return bool(_FUNCTION_WORDS.fullmatch(word))


def terms_in(text: str) -> set[str]:
    """Return the stems of the words that carry a text's content."""
    content_words = [word for word in words_in(text) if not is_function_word(word)]
    # A stemmer must not be shared between threads, and is cheap to make.
    stemmer = Stemmer("english", 0)
    return set(stemmer.stemWords(content_words))


def term_overlap(one: set[str], other: set[str]) -> float:
    """Return the F1 of two sets of terms."""
    total = len(one) + len(other)
    if not total:
        return 0.0
    return 2 * len(one & other) / total


def is_negated(text: str) -> bool:
    """Say whether the text has a word such as "not" or "without"."""
    return bool(_NEGATION.search(text))


def quoted(text: str) -> str:
    """Return the text in quotes, short enough for a score's reason."""
    return f'"{shortened(text)}"'


def shortened(text: str) -> str:
    """Return the text as one line, short enough for a score's reason."""
    line = " ".join(text.split())
    if len(line) <= _LONGEST_QUOTE:
        return line
    return line[:_LONGEST_QUOTE] + "…"
