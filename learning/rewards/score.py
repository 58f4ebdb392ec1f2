"""The result of scoring one reply with one term."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

PASS_MARK = 0.5
"""A score of at least this passes."""
REWARD_TIE = 0.05
"""Training takes two rewards that differ by no more than this as equal."""


@dataclass(frozen=True)
class Score:
    """One term's verdict. It has no value where the term does not apply, or has failed."""

    value: float | None = None
    reason: str = ""
    error: str = ""
    retryable: bool = False
    """Whether a later try may succeed, as it may when the judge is busy."""


def mean_of(scores: Sequence[Score]) -> Score:
    """Return the mean of the scores that have a value, with the reason of the lowest."""
    values = [score.value for score in scores if score.value is not None]
    if not values:
        return Score()
    lowest = next(score for score in scores if score.value == min(values))
    return Score(fmean(values), lowest.reason)
