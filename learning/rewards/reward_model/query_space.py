"""Embeds queries so that a label spreads along its cluster of unlabelled traffic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from learning.rewards.reward_model.types import Embed

_MOST_NEIGHBOURS = 10
# With little traffic, ten neighbours would reach into other clusters.
_QUERIES_PER_NEIGHBOUR = 60
_NEIGHBOURS_WEIGHT = 0.9
_SMOOTHING_ROUNDS = 10


class QuerySpace:
    """Draws each query's embedding towards those of its nearest neighbours in the traffic."""

    def __init__(self, embed: Embed, traffic: Sequence[str]) -> None:
        vectors = embed(traffic)
        neighbour_count = len(traffic) // _QUERIES_PER_NEIGHBOUR

        self._embed = embed
        self._centre = vectors.mean(axis=0)
        self._neighbour_count = int(np.clip(neighbour_count, 1, _MOST_NEIGHBOURS))
        self._traffic = normalize(vectors - self._centre)

        neighbours = self._nearest_traffic(self._traffic)
        self._smoothed_traffic = self._traffic
        for _ in range(_SMOOTHING_ROUNDS):
            self._smoothed_traffic = self._smooth(self._traffic, neighbours)

    def __call__(self, queries: Sequence[str]) -> NDArray[Any]:
        """Return a unit vector for each query, with the shape [queries, width]."""
        vectors = normalize(self._embed(queries) - self._centre)
        smoothed = self._smooth(vectors, self._nearest_traffic(vectors))
        return np.asarray(normalize(smoothed))

    def _nearest_traffic(self, vectors: NDArray[Any]) -> NDArray[Any]:
        """Return the rows of the traffic that are nearest, with the shape [vectors, neighbours]."""
        distances = -vectors @ self._traffic.T
        nearest_first = np.argpartition(distances, self._neighbour_count - 1)
        return nearest_first[:, : self._neighbour_count]

    def _smooth(self, vectors: NDArray[Any], neighbours: NDArray[Any]) -> NDArray[Any]:
        neighbours_mean = self._smoothed_traffic[neighbours].mean(axis=1)
        own_part = (1 - _NEIGHBOURS_WEIGHT) * vectors
        return np.asarray(own_part + _NEIGHBOURS_WEIGHT * neighbours_mean)
