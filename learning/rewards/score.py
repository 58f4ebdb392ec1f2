"""The result of scoring one reply with one term."""

from dataclasses import dataclass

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
