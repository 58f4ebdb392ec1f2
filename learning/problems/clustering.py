"""Clusters the embeddings of failures by average linkage, and keeps clusters as more arrive.

All vectors have unit length. A failure's mean cosine similarity to a cluster's members is then its
dot product with their mean, so joining an old cluster follows the same rule as forming a new one.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

MIN_CONVERSATIONS = 5
"""A failure recurs once it is in this many conversations."""
BACKGROUND_SAMPLE = 1000
"""The threshold is set by this many of the latest failures."""

# Clustering takes memory in proportion to the square of this.
_MAX_CLUSTERED = 4000
_MIN_QUESTION_SIMILARITY = 0.45
_MARGIN = 0.27
"""How far failures of one problem must be from unrelated ones, on the way to being the same."""
_HIGHEST_THRESHOLD = 0.55
"""Where all failures are alike, they are one problem, and not a background."""
_BACKGROUND_PRIOR_COUNT = 30


class Placement(NamedTuple):
    """Where failures belong. Failures and old clusters are given by their positions."""

    joined: dict[int, int]
    """The old cluster of each failure that joins one."""
    new_clusters: list[list[int]]


def similarity_threshold(vectors: Vectors) -> float:
    """Return the mean similarity at which a project's failures are about one problem.

    Unrelated failures are more alike in some projects, as where one judge writes every note. The
    lower quartile of all pairs estimates that. It counts for less while there are few failures,
    since those may well be all of one kind.
    """
    latest = vectors[-BACKGROUND_SAMPLE:]
    count = len(latest)
    if count < 2:
        return _MARGIN
    pairs = (latest @ latest.T)[np.triu_indices(count, k=1)]
    confidence = count / (count + _BACKGROUND_PRIOR_COUNT)
    background = confidence * max(0.0, float(np.quantile(pairs, 0.25)))
    return min(background + _MARGIN * (1 - background), _HIGHEST_THRESHOLD)


def nearest_clusters(
    vectors: Vectors, centroids: Sequence[Vectors], min_similarity: float
) -> dict[int, int]:
    """Return the closest cluster of each failure that is close enough to any."""
    if not len(vectors) or not centroids:
        return {}
    similarities = vectors @ np.stack(centroids).T  # [failures, clusters]
    closest = similarities.argmax(axis=1)
    is_close = similarities.max(axis=1) >= min_similarity
    return {int(row): int(closest[row]) for row in np.flatnonzero(is_close)}


def place_failures(
    vectors: Vectors,
    conversations: Sequence[int],
    centroids: Sequence[Vectors],
    min_similarity: float,
) -> Placement:
    """Add failures to the old clusters, and look for new clusters among the latest of the rest.

    `vectors` is oldest first, and `conversations` says which conversation each failure is in.
    """
    joined = nearest_clusters(vectors, centroids, min_similarity)
    left_over = [row for row in range(len(vectors)) if row not in joined][-_MAX_CLUSTERED:]
    if len(left_over) < MIN_CONVERSATIONS:
        return Placement(joined, [])

    clusters = _agglomerate(
        vectors[left_over],
        n_clusters=None,
        metric="cosine",
        linkage="average",
        distance_threshold=1 - min_similarity,
    )
    recurring = []
    for cluster in clusters:
        rows = [left_over[position] for position in cluster]
        if len({conversations[row] for row in rows}) >= MIN_CONVERSATIONS:
            recurring.append(rows)
    return Placement(joined, recurring)


def smaller_half(vectors: Vectors) -> list[int]:
    """Divide failures in two, and return the smaller part. It is empty if they are all the same."""
    if np.allclose(vectors, vectors[0], atol=1e-3):
        return []

    # Average linkage would only peel off the oddest failure.
    latest = vectors[-_MAX_CLUSTERED:]
    parts = _agglomerate(latest, n_clusters=2, linkage="ward")
    larger, smaller = (np.linalg.norm(vectors - latest[part].mean(0), axis=1) for part in parts)
    return [int(row) for row in np.flatnonzero(smaller < larger)]


def _agglomerate(vectors: Vectors, **options: Any) -> list[list[int]]:
    """Return the rows of each cluster, the largest cluster first."""
    # scikit-learn is slow to import, and the web process imports this module as it starts.
    from sklearn.cluster import AgglomerativeClustering

    numbers = AgglomerativeClustering(**options).fit_predict(vectors)
    clusters = [np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers)]
    return sorted(clusters, key=len, reverse=True)


def most_typical(vectors: Vectors) -> list[int]:
    """Return the rows in order of their mean similarity to all rows, the highest first."""
    similarities = vectors @ vectors.mean(axis=0)
    return [int(row) for row in np.argsort(-similarities, kind="stable")]


def most_similar(candidates: Vectors, examples: Vectors, count: int) -> list[int]:
    """Return up to `count` candidates that resemble some example, the closest first."""
    similarities = (candidates @ examples.T).max(axis=1)
    closest = np.argsort(-similarities, kind="stable")[:count]
    return [int(row) for row in closest if similarities[row] >= _MIN_QUESTION_SIMILARITY]
