"""Measures how many words two texts share."""

import re
from collections import Counter


def word_overlap(one: str, other: str) -> float:
    """Return the F1 score of the two texts' words and signs, whatever their order and case."""
    one_counts = _count_tokens(one)
    other_counts = _count_tokens(other)
    total = one_counts.total() + other_counts.total()
    if not total:
        return 1.0

    shared = one_counts & other_counts
    return 2 * shared.total() / total


def _count_tokens(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+|\S", text.casefold()))
