"""Measures how much of the traffic a label would speak for.

Queries are points of a Gaussian process. A label removes variance from the queries near it, and
the best label removes the most. The first picks are therefore the centres of large clusters.
"""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_SHARPNESS = 2.0
_NOISE = 0.1


class Coverage:
    """The covariance between queries that the labels so far leave unexplained."""

    def __init__(self, covariance: Array) -> None:
        self._covariance = covariance

    @classmethod
    def of(cls, vectors: Array) -> Self:
        """Start with no label, from unit vectors with the shape [queries, width]."""
        vectors = vectors.astype(np.float32)
        return cls(np.exp(_SHARPNESS * (vectors @ vectors.T - 1)))

    def spread(self, rows: Array, values: Array) -> Array:
        """Return what the values at these rows imply for every query, as [queries, ...]."""
        weights = np.linalg.solve(self._observed(rows), values)
        return np.asarray(self._covariance[:, rows] @ weights)

    def after(self, rows: Array) -> "Coverage":
        """Return what is left unexplained once these rows have labels."""
        return Coverage(self._covariance - self.spread(rows, self._covariance[rows]))

    def pick(self, count: int, *, need: Array, usefulness: Array) -> list[int]:
        """Return up to `count` rows, each the best one to label after those before it.

        `need` weighs the variance at each query. `usefulness` weighs a label on each, and a row
        where it is 0 is never picked.
        """
        covariance = self._covariance
        need = need.astype(np.float32)
        is_open = usefulness > 0
        count = min(count, int(is_open.sum()))

        variance = covariance.diagonal().copy()
        reach = np.square(covariance) @ need
        # Each pick takes an outer product from the covariance. Only its factor is kept.
        factors = np.zeros((count, len(need)), np.float32)
        picks = []
        for number in range(count):
            gain = usefulness * reach / (variance + _NOISE)
            row = int(np.argmax(np.where(is_open, gain, -np.inf)))
            picks.append(row)
            is_open[row] = False

            earlier = factors[:number]
            factor = covariance[row] - earlier[:, row] @ earlier
            factor /= np.sqrt(variance[row] + _NOISE)
            weighted = need * factor
            overlap = covariance @ weighted - (earlier @ weighted) @ earlier
            reach += factor * (factor * (weighted @ factor) - 2 * overlap)
            variance -= np.square(factor)
            factors[number] = factor
        return picks

    def _observed(self, rows: Array) -> Array:
        noise = _NOISE * np.eye(len(rows), dtype=np.float32)
        return np.asarray(self._covariance[np.ix_(rows, rows)] + noise)
