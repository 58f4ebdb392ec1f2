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
    return _WORD.findall(text.casefold())


def is_function_word(word: str) -> bool:
    return bool(_FUNCTION_WORDS.fullmatch(word))


def terms_in(text: str) -> set[str]:
    """Return the stems of the words that carry a text's content."""
    content_words = [word for word in words_in(text) if not is_function_word(word)]
    # A stemmer must not be shared between threads, and is cheap to make.
    return set(Stemmer("english", 0).stemWords(content_words))


def term_overlap(one: set[str], other: set[str]) -> float:
    """Return the F1 of two sets of terms."""
    return 2 * len(one & other) / (len(one) + len(other)) if one or other else 0.0


def is_negated(text: str) -> bool:
    return bool(_NEGATION.search(text))


def quoted(text: str) -> str:
    """Return the text in quotes, short enough for a score's reason."""
    return f'"{shortened(text)}"'


def shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "…"
