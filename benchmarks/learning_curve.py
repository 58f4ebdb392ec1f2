"""How often the learning curve's interval holds the true gain, on simulated curves.

It trains nothing.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from itertools import product
from statistics import fmean

import numpy as np
from scipy.special import expit, logit, ndtri

from learning.stats.learning_curve import MORE_LABELS, WORTHWHILE_GAIN, extrapolate

Curve = Callable[[float], float]
"""The expected quality, at a multiple of the labels that the project has."""

CURVES: dict[str, Curve] = {
    "power law": lambda multiple: 1 - 0.3 * multiple**-0.4,
    "slow power law": lambda multiple: 1 - 0.5 * multiple**-0.1,
    "power law with a ceiling": lambda multiple: 0.85 - 0.1 * multiple**-0.8,
    "S-shaped": lambda multiple: 0.9 / (1 + 2 * multiple**-1.2),
    "levels off abruptly": lambda multiple: 0.9 * (1 - 0.03**multiple),
    "flat": lambda multiple: 0.8,
}
_LABELS = (24, 64, 250, 1000)
_UNITS = (20, 100, 256)
_TRAINING_NOISES = (1.0, 2.0)
_TRIALS = 40
# The share of the variance in a task's difficulty that all three models meet alike.
_SHARED_DIFFICULTY = 0.7


@dataclass(frozen=True)
class Trial:
    """What came of one simulated curve."""

    covered: bool
    decided: bool
    misled: bool
    """It said "worth it" of under half the worthwhile gain, or the opposite of over twice it."""


def simulate(
    curve: Curve, labels: int, units: int, training_noise: float, rng: np.random.Generator
) -> Trial:
    """Score three imagined models on the same tasks, and judge the estimate by the true curve."""
    sizes = [labels // 4, labels // 2, labels]
    shared_difficulty = np.sqrt(_SHARED_DIFFICULTY) * rng.normal(size=units)
    scores = []
    for size in sizes:
        luck = rng.normal(scale=training_noise / np.sqrt(size))
        quality = expit(logit(curve(size / labels)) + luck)
        difficulty = shared_difficulty + np.sqrt(1 - _SHARED_DIFFICULTY) * rng.normal(size=units)
        scores.append((difficulty < ndtri(quality)).tolist())

    estimate = extrapolate(sizes, scores)
    low, high = estimate.interval
    true_gain = curve(1 + MORE_LABELS / labels) - curve(1)
    false_hope = estimate.verdict == "worth_it" and true_gain < WORTHWHILE_GAIN / 2
    false_stop = estimate.verdict == "not_worth_it" and true_gain > 2 * WORTHWHILE_GAIN
    return Trial(
        covered=low <= true_gain <= high,
        decided=estimate.verdict != "cannot_tell",
        misled=false_hope or false_stop,
    )


def _shares(trials: Sequence[Trial]) -> dict[str, float]:
    rows = [asdict(trial) for trial in trials]
    return {name: round(fmean(row[name] for row in rows), 3) for name in rows[0]}


def main() -> None:
    """Print each shape's figures, over all the numbers of labels and of validation units."""
    rng = np.random.default_rng(0)
    figures = {}
    for (name, curve), noise in product(CURVES.items(), _TRAINING_NOISES):
        settings = product(_LABELS, _UNITS, range(_TRIALS))
        trials = [simulate(curve, labels, units, noise, rng) for labels, units, _ in settings]
        figures[f"{name}, training noise {noise:g}"] = _shares(trials)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
