"""Estimates what more labels would add, from the quality at three numbers of labels.

The odds of a right reply are taken to rise as a power of the number of labels. At a high quality,
that is the usual power law of the error. At a low one, it lets the curve speed up, which a power
law of the error cannot.

Three points give the power only roughly, and cannot show where the curve levels off. So the
interval comes from many plausible curves, which differ in their validation sample, their luck in
training, and their shape. `benchmarks/learning_curve.py` measures its coverage.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from learning.errors import UserError

MIN_CONVERSATIONS = 20
MIN_VALIDATION_UNITS = 20
MORE_LABELS = 100
WORTHWHILE_GAIN = 0.01
"""The least gain in quality for which `MORE_LABELS` labels are called worth their cost."""
LEAST_TELLING_QUALITY = 0.1
"""Below this quality, a flat curve may be one that has not begun to rise."""

_DRAWS = 4000
# One training on n labels is assumed to miss its expected log-odds by this much over sqrt(n).
# At a quality of 50%, that is a standard deviation of 6 points for 16 labels, and 1.6 for 256.
_TRAINING_NOISE = 1.0
# The power beyond the last point is between these multiples of the measured one. Most curves slow
# down, as they near a ceiling that is below 100%.
_PERSISTENCE = (0.0, 1.3)
# Made-up units that are always right, always wrong, a win and a loss. Without them, a few equal
# scores would look certain.
_MADE_UP_SCORES = np.array([[1, 0, 0, 1], [1, 0, 0.5, 0.5], [1, 0, 1, 0]])
_MADE_UP_WEIGHT = 0.5

Verdict = Literal["worth_it", "not_worth_it", "cannot_tell"]
_Array = NDArray[np.float64]


@dataclass(frozen=True)
class Extrapolation:
    """The gain in quality that `MORE_LABELS` more labels would bring, with a 95% interval."""

    gain: float
    interval: tuple[float, float]
    verdict: Verdict


def check_sample_sizes(*, conversations: int, validation_units: int) -> None:
    """Raise `UserError`, with what is lacking, unless enough conversations have a right reply."""
    shortfalls = []
    for split, count, needed in (
        ("training", conversations, MIN_CONVERSATIONS),
        ("validation", validation_units, MIN_VALIDATION_UNITS),
    ):
        if count < needed:
            shortfalls.append(
                f"A learning curve needs {needed} {split} conversations with a right reply, and "
                f"has {count}: correct {needed - count} more, or flag them good."
            )
    if shortfalls:
        raise UserError(" ".join(shortfalls))


def extrapolate(labels: Sequence[int], scores: Sequence[Sequence[float]]) -> Extrapolation:
    """Extend a curve of three points. The same input always gives the same result.

    `scores[point][unit]` is in [0, 1]. Each point has the same independent units, in one order.
    """
    sizes = np.array(labels, dtype=np.float64)
    table = np.array(scores, dtype=np.float64)
    if len(sizes) != 3 or not 0 < sizes[0] < sizes[1] < sizes[2]:
        raise ValueError("A curve needs three rising numbers of labels.")
    if table.ndim != 2 or len(table) != 3 or not table.size:
        raise ValueError("Each of the three points needs a score for each unit.")

    rng = np.random.default_rng(0)
    log_odds = _resampled_log_odds(table, rng)
    # Resampling the tasks cannot see the luck of one subset and one seed.
    log_odds += rng.normal(scale=_TRAINING_NOISE / np.sqrt(sizes), size=log_odds.shape)
    gains = _extrapolated_gains(log_odds, sizes, rng)
    low, gain, high = (_rounded(value) for value in np.quantile(gains, [0.025, 0.5, 0.975]))

    has_begun_to_learn = table[-1].mean() >= LEAST_TELLING_QUALITY
    verdict: Verdict = "cannot_tell"
    if low > 0 and gain >= WORTHWHILE_GAIN:
        verdict = "worth_it"
    elif 0 <= high < WORTHWHILE_GAIN and has_begun_to_learn:
        # An interval that is wholly below zero is a falling curve, which no power law explains.
        verdict = "not_worth_it"
    return Extrapolation(gain, (low, high), verdict)


def _rounded(gain: float) -> float:
    """Round to a tenth of a point, as pages show it. Adding zero turns -0.0 into 0.0."""
    return round(float(gain), 3) + 0.0


def _resampled_log_odds(scores: _Array, rng: np.random.Generator) -> _Array:
    """Return the quality's log-odds by draw and point, from a paired Bayesian bootstrap."""
    real_weights = np.ones(scores.shape[1])
    made_up_weights = np.full(_MADE_UP_SCORES.shape[1], _MADE_UP_WEIGHT)
    weights = rng.dirichlet(np.concatenate([real_weights, made_up_weights]), _DRAWS)

    all_scores = np.hstack([scores, _MADE_UP_SCORES]).T
    log_odds: _Array = np.log(weights @ all_scores) - np.log(weights @ (1 - all_scores))
    return log_odds


def _extrapolated_gains(log_odds: _Array, sizes: _Array, rng: np.random.Generator) -> _Array:
    """Return each draw's gain in quality, if its power law goes on beyond the last point."""
    first, middle, last = log_odds.T
    whole_power = (last - first) / np.log(sizes[2] / sizes[0])
    late_power = (last - middle) / np.log(sizes[2] / sizes[1])

    # The whole curve's power is the less noisy, and the last stretch's is the more recent.
    late_share = rng.uniform(size=_DRAWS)
    power = late_share * late_power + (1 - late_share) * whole_power
    power *= rng.uniform(*_PERSISTENCE, size=_DRAWS)

    extended = last + power * np.log(1 + MORE_LABELS / sizes[2])
    return _quality(extended) - _quality(last)


def _quality(log_odds: _Array) -> _Array:
    quality: _Array = 1 / (1 + np.exp(-log_odds))
    return quality
