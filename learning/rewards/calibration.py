"""Measures how well scores agree with reviewers' labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learning.rewards.score import PASS_MARK
from learning.stats.agreement import Agreement, agreement
from learning.stats.intervals import Z_95

_CHANCE_AUC = 0.5
_INTERVAL_STEPS = 1000


@dataclass(frozen=True)
class Calibration:
    """How well a term's scores tell the replies labelled good from those labelled bad."""

    agreement: Agreement
    """The rows of its confusion matrix are the reviewers' verdicts."""
    auc: float | None
    auc_interval: tuple[float, float] | None

    @property
    def may_be_chance(self) -> bool:
        """Say whether the AUC's interval reaches down to that of guessing."""
        if self.auc_interval is None:
            return False
        low, _ = self.auc_interval
        return low <= _CHANCE_AUC


def calibrate(labelled_good: Sequence[bool], scores: Sequence[float | None]) -> Calibration:
    """Compare scores with labels. A score of None counts as a failure to answer."""
    verdict_pairs: list[tuple[str, str | None]] = []
    good_scores = []
    bad_scores = []
    for is_good, score in zip(labelled_good, scores, strict=True):
        label = "good" if is_good else "bad"
        if score is None:
            verdict_pairs.append((label, None))
            continue

        verdict = "good" if score >= PASS_MARK else "bad"
        verdict_pairs.append((label, verdict))
        if is_good:
            good_scores.append(score)
        else:
            bad_scores.append(score)

    verdict_agreement = agreement(verdict_pairs)
    if not good_scores or not bad_scores:
        return Calibration(verdict_agreement, auc=None, auc_interval=None)

    auc = _auc(good_scores, bad_scores)
    interval = _auc_interval(auc, len(good_scores), len(bad_scores))
    return Calibration(verdict_agreement, auc, interval)


def _auc(good_scores: list[float], bad_scores: list[float]) -> float:
    """Return the share of pairs in which the good reply scores higher. A tie counts as half."""
    signs = np.sign(np.subtract.outer(good_scores, bad_scores))
    return float(np.mean(signs) + 1) / 2


def _auc_interval(auc: float, good_count: int, bad_count: int) -> tuple[float, float]:
    """Return the range of true AUCs that lie within 1.96 of their own standard errors of `auc`.

    The standard error of the observed value would make an AUC of 1 look certain.
    """
    plausible = [auc]
    for step in range(_INTERVAL_STEPS + 1):
        candidate = step / _INTERVAL_STEPS
        margin = Z_95 * _standard_error(candidate, good_count, bad_count)
        if abs(auc - candidate) <= margin:
            plausible.append(candidate)
    return min(plausible), max(plausible)


def _standard_error(auc: float, good_count: int, bad_count: int) -> float:
    mean_count = (good_count + bad_count) / 2
    # Pairs that share a reply are not independent, which widens the variance.
    dependence = (1 - auc) / (2 - auc) + auc / (1 + auc)
    inflation = 1 + (mean_count - 1) * dependence
    pair_count = good_count * bad_count
    return math.sqrt(auc * (1 - auc) * inflation / pair_count)
