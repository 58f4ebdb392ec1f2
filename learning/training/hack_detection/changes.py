"""Tells a real change in a signal from its noise, by comparing the latest steps with the first."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, pvariance

from learning.training.hack_detection.signals import Signals

WINDOW = 3
"""The number of steps at each end of the history that are compared."""
STANDARD_ERRORS = 3.5
"""How far beyond its noise a change must be."""
_CALM_SHARE = 1 / 3
"""A step is calm until the signal has made this share of the change that raises an alarm."""

Series = Callable[[Signals], list[float]]
"""Picks one signal's values out of a step."""


@dataclass(frozen=True)
class Change:
    """A signal's mean in the first steps and in the latest."""

    before: float
    now: float
    since: int
    """The step after the last calm one."""


def pooled(steps: Sequence[Signals], series: Series) -> list[float]:
    """Return the signal's values in all these steps."""
    return [value for step in steps for value in series(step)]


def starting_mean(history: Sequence[Signals], series: Series) -> float:
    """Return the signal's mean in the first steps, or 0 if it had no value there."""
    values = pooled(history[:WINDOW], series)
    return fmean(values) if values else 0.0


def find_change(
    history: Sequence[Signals], series: Series, threshold: float, first_steps: int = WINDOW
) -> Change | None:
    """Return the signal's change, if it reaches `threshold` and is far beyond the noise.

    A positive threshold asks for a rise, and a negative one for a fall.
    """
    first = pooled(history[:first_steps], series)
    last = pooled(history[-WINDOW:], series)
    if not first or not last:
        return None

    before = fmean(first)
    now = fmean(last)
    if first_steps == 1:
        # So few tasks can agree by chance, and then show no variance of their own.
        variance = pvariance(first + last) * (1 / len(first) + 1 / len(last))
    else:
        variance = pvariance(first) / len(first) + pvariance(last) / len(last)

    def share_of_threshold(mean: float) -> float:
        return (mean - before) / threshold

    if share_of_threshold(now) < 1:
        return None
    if abs(now - before) < STANDARD_ERRORS * math.sqrt(variance):
        return None

    last_calm_step = 0
    for signals in history:
        values = series(signals)
        if values and share_of_threshold(fmean(values)) < _CALM_SHARE:
            last_calm_step = signals.step
    return Change(before, now, since=last_calm_step + 1)
