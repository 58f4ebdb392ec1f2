"""How many words two texts share."""

import re
from collections import Counter


def word_overlap(one: str, other: str) -> float:
    """Return the F1 score of the two texts' words and signs, whatever their order and case."""
    ours, theirs = (Counter(re.findall(r"\w+|\S", text.casefold())) for text in (one, other))
    total = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / total if total else 1.0
