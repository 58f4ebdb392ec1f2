"""The true pass rate, from a judge's many verdicts and people's few, drawn at random."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from learning.stats.intervals import Z_95


class CorrectedRate(NamedTuple):
    """An estimate of the pass rate, with the ends of its 95% interval."""

    estimate: float
    low: float
    high: float


def corrected_rate(
    passed: int,
    judged: int,
    checked: Sequence[tuple[bool, bool]],
) -> CorrectedRate | None:
    """Correct a judge's pass rate by `checked`, which pairs its verdict with a person's.

    People's pass rate among what the judge passed, and among what it failed, are weighted by how
    often the judge said each. That is unbiased however wrong the judge is.
    """
    if not (judged and checked):
        return None
    judge_rate = passed / judged

    estimate = 0.0
    centre = 0.0
    variance = 0.0
    smoothed_rates = []
    for judge_verdict, weight in ((True, judge_rate), (False, 1 - judge_rate)):
        verdicts = [person for judge, person in checked if judge == judge_verdict]
        # One more of each answer is added, so that a few equal ones do not look certain.
        smoothed_count = len(verdicts) + 2
        smoothed_rate = (sum(verdicts) + 1) / smoothed_count
        rate = sum(verdicts) / len(verdicts) if verdicts else smoothed_rate

        estimate += weight * rate
        centre += weight * smoothed_rate
        variance += weight**2 * smoothed_rate * (1 - smoothed_rate) / smoothed_count
        smoothed_rates.append(smoothed_rate)

    # The weights come from a sample too.
    among_passed, among_failed = smoothed_rates
    variance += (among_passed - among_failed) ** 2 * judge_rate * (1 - judge_rate) / judged

    half_width = Z_95 * math.sqrt(variance)
    low = min(estimate, centre - half_width)
    high = max(estimate, centre + half_width)
    return CorrectedRate(estimate, max(0, low), min(1, high))
