"""Agreement with a task's reference."""

import re
from collections import Counter

from learning.rewards.score import Score
from learning.rewards.terms import ReferenceTerm


def score_reference(term: ReferenceTerm, reference: str | None, reply: str) -> Score:
    if reference is None:
        return Score()
    if reply.strip() == reference.strip():
        return Score(1.0)
    if term.match == "exact":
        return Score(0.0)
    if term.match == "contains":
        whole_words = rf"(?<!\w){re.escape(reference.strip())}(?!\w)"
        return Score(float(bool(re.search(whole_words, reply, re.IGNORECASE))))
    ours, theirs = (Counter(re.findall(r"\w+|\S", text.casefold())) for text in (reply, reference))
    return Score(2 * (ours & theirs).total() / (ours.total() + theirs.total()))
