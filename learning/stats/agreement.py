"""How far two raters agree: their share of equal answers, and Cohen's kappa."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from learning.stats.intervals import Z_95, proportion_interval


@dataclass(frozen=True)
class Agreement:
    """The agreement of two raters on the same items, with 95% intervals."""

    items: int
    errors: int
    """Items left out because a rater gave no usable answer."""
    choices: list[str]
    confusion: list[list[int]]
    """The first rater's choice by row, and the second's by column."""
    share: float | None
    share_interval: tuple[float, float] | None
    kappa: float | None
    """Cohen's kappa. It is None where both raters always gave one and the same answer."""
    kappa_interval: tuple[float, float] | None


def agreement(pairs: Iterable[tuple[str | None, str | None]]) -> Agreement:
    """Measure the agreement in pairs of answers, where None is a failure to answer."""
    answers = list(pairs)
    counts = Counter((first, second) for first, second in answers if first and second)
    choices = sorted({choice for pair in counts for choice in pair})
    confusion = [[counts[row, column] for column in choices] for row in choices]
    items = counts.total()
    table = np.array(confusion, dtype=float)

    share = None
    share_interval = None
    if items:
        equal_answers = int(np.trace(table))
        share = equal_answers / items
        share_interval = proportion_interval(equal_answers, items)

    kappa = None
    kappa_interval = None
    if len(choices) > 1:
        kappa, _ = _kappa_and_error(table)
        kappa_interval = _kappa_interval(table, kappa)

    return Agreement(
        items=items,
        errors=len(answers) - items,
        choices=choices,
        confusion=confusion,
        share=share,
        share_interval=share_interval,
        kappa=kappa,
        kappa_interval=kappa_interval,
    )


def _kappa_interval(table: np.ndarray, kappa: float) -> tuple[float, float]:
    # With half an item added to each cell, a few equal answers do not look certain.
    centre, error = _kappa_and_error(table + 0.5)
    low = min(kappa, centre - Z_95 * error)
    high = max(kappa, centre + Z_95 * error)
    return max(-1, low), min(1, high)


def _kappa_and_error(table: np.ndarray) -> tuple[float, float]:
    """Return a confusion table's kappa, and its standard error by the delta method."""
    shares = table / table.sum()
    rows = shares.sum(axis=1)
    columns = shares.sum(axis=0)
    observed = np.trace(shares)
    chance = rows @ columns
    kappa = (observed - chance) / (1 - chance)

    chance_gradient = columns[:, None] + rows
    gradient = (np.eye(len(table)) - (1 - kappa) * chance_gradient) / (1 - chance)
    variance = (shares * gradient**2).sum() - (shares * gradient).sum() ** 2
    return float(kappa), math.sqrt(max(0.0, variance) / table.sum())
