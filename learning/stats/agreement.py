"""How far two raters agree."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

Z_95 = 1.959964


@dataclass(frozen=True)
class Agreement:
    items: int
    errors: int
    """Items left out because a rater gave no usable answer."""
    choices: list[str]
    confusion: list[list[int]]
    """The first rater's choice by row, and the second's by column."""
    share: float | None
    share_interval: tuple[float, float] | None
    kappa: float | None
    """Cohen's. None where both raters always gave one and the same answer."""
    kappa_interval: tuple[float, float] | None


def agreement(pairs: Iterable[tuple[str | None, str | None]]) -> Agreement:
    """None is a failure to answer. Intervals are at 95%."""
    answers = list(pairs)
    counts = Counter((one, other) for one, other in answers if one and other)
    choices = sorted({choice for pair in counts for choice in pair})
    items = counts.total()
    confusion = [[counts[row, column] for column in choices] for row in choices]
    if not items:
        return Agreement(0, len(answers), [], [], None, None, None, None)
    table = np.array(confusion, dtype=float)
    share = float(np.trace(table)) / items
    kappa = None
    interval = None
    if len(choices) > 1:
        kappa = _kappa(table)[0]
        # With half an item added to each cell, a few equal answers do not look certain.
        centre, error = _kappa(table + 0.5)
        interval = (
            max(-1, min(kappa, centre - Z_95 * error)),
            min(1, max(kappa, centre + Z_95 * error)),
        )
    errors = len(answers) - items
    share_interval = wilson_interval(share, items)
    return Agreement(items, errors, choices, confusion, share, share_interval, kappa, interval)


def _kappa(table: np.ndarray) -> tuple[float, float]:
    """With its standard error, by the delta method."""
    shares = table / table.sum()
    rows = shares.sum(axis=1)
    columns = shares.sum(axis=0)
    observed = np.trace(shares)
    chance = rows @ columns
    kappa = (observed - chance) / (1 - chance)
    slopes = (np.eye(len(table)) - (1 - kappa) * (columns[:, None] + rows)) / (1 - chance)
    variance = (shares * slopes**2).sum() - (shares * slopes).sum() ** 2
    return float(kappa), math.sqrt(max(0.0, variance) / table.sum())


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    pull = Z_95**2 / count
    spread = Z_95 * math.sqrt((share * (1 - share) + pull / 4) / count)
    return (share + pull / 2 - spread) / (1 + pull), (share + pull / 2 + spread) / (1 + pull)
