"""How well scores agree with reviewers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learning.rewards.grader import PASS_MARK
from learning.stats.agreement import Z_95, Agreement, agreement


@dataclass(frozen=True)
class Calibration:
    agreement: Agreement
    """The reviewers' verdicts by row."""
    auc: float | None
    auc_interval: tuple[float, float] | None

    @property
    def may_be_chance(self) -> bool:
        return self.auc_interval is not None and self.auc_interval[0] <= 0.5


def calibrate(good: Sequence[bool], scores: Sequence[float | None]) -> Calibration:
    """A score of None is a failure."""
    pairs = list(zip(good, scores, strict=True))
    verdicts = agreement(
        ("good" if is_good else "bad", None if it is None else "good" if it >= PASS_MARK else "bad")
        for is_good, it in pairs
    )
    high, low = (
        [it for label, it in pairs if label is side and it is not None] for side in (True, False)
    )
    if not (high and low):
        return Calibration(verdicts, None, None)
    auc = float(np.mean(np.sign(np.subtract.outer(high, low))) + 1) / 2
    return Calibration(verdicts, auc, _interval(auc, len(high), len(low)))


def _interval(auc: float, good: int, bad: int) -> tuple[float, float]:
    """The values within 1.96 of their own standard errors, so that an AUC of 1 is not certain."""

    def plausible(it: float) -> bool:
        spread = (good + bad) / 2 - 1
        variance = (
            it * (1 - it) * (1 + spread * ((1 - it) / (2 - it) + it / (1 + it))) / (good * bad)
        )
        return abs(auc - it) <= Z_95 * math.sqrt(variance)

    inside = [auc, *filter(plausible, (step / 1000 for step in range(1001)))]
    return min(inside), max(inside)
