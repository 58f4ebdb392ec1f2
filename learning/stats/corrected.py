"""The true pass rate, from a judge's many verdicts and people's few, drawn at random."""

import math
from collections.abc import Sequence

from learning.stats.agreement import Z_95


def corrected_rate(
    passed: int, judged: int, checked: Sequence[tuple[bool, bool]]
) -> tuple[float, float, float] | None:
    """The estimate and its 95% interval. `checked` pairs the judge's verdict with a person's.

    People's pass rate among what the judge passed, and among what it failed, are weighted by how
    often the judge said each. That is unbiased however wrong the judge is.
    """
    if not (judged and checked):
        return None
    share = passed / judged
    estimate = 0.0
    centre = 0.0
    variance = 0.0
    rates = []
    for said, weight in ((True, share), (False, 1 - share)):
        people = [person for judge, person in checked if judge == said]
        # One more of each answer, so that a few equal ones do not look certain.
        rates.append(rate := (sum(people) + 1) / (len(people) + 2))
        estimate += weight * (sum(people) / len(people) if people else rate)
        centre += weight * rate
        variance += weight**2 * rate * (1 - rate) / (len(people) + 2)
    error = Z_95 * math.sqrt(variance + (rates[0] - rates[1]) ** 2 * share * (1 - share) / judged)
    return estimate, max(0, min(estimate, centre - error)), min(1, max(estimate, centre + error))
