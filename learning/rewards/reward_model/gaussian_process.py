"""A Gaussian process over (query, reply), whose kernel is the product of one for each.

A reference gives its query's whole reward curve: high for replies like it, and low for the rest.
A bad flag gives one point.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

Matrix = NDArray[Any]

FOLDS = 4
_QUERY_SHARPNESS = 2.0
_REPLY_SHARPNESS = 6.0
_NOISE = 0.05
_REWORDING_DISCOUNT = 0.6
_MISMATCHES_PER_REFERENCE = 4
_INVERSE_PENALTY = 100


@dataclass(frozen=True)
class Points:
    """Embedded answers, one to a row."""

    queries: Matrix
    replies: Matrix
    reply_hashes: Matrix

    def __len__(self) -> int:
        return len(self.reply_hashes)

    def __getitem__(self, rows: Matrix) -> "Points":
        return Points(
            queries=self.queries[rows],
            replies=self.replies[rows],
            reply_hashes=self.reply_hashes[rows],
        )

    def query_kernel(self, other: "Points") -> Matrix:
        """Return how alike the queries are, with the shape [self, other]."""
        cosines = self.queries @ other.queries.T
        kernel = np.exp(_QUERY_SHARPNESS * (cosines - 1))
        return np.asarray(kernel, float)

    def reply_kernel(self, other: "Points") -> Matrix:
        """Return how alike the replies are, with the shape [self, other]."""
        cosines = self.replies @ other.replies.T
        kernel = np.exp(_REPLY_SHARPNESS * (cosines - 1))

        # Embeddings miss case and punctuation, which matter when a program reads the reply.
        is_same_text = self.reply_hashes[:, None] == other.reply_hashes
        discount = np.where(is_same_text, 1.0, _REWORDING_DISCOUNT)
        return np.asarray(discount * kernel)


class Posterior:
    """The process, conditioned first on the good answers and then on the bad ones."""

    def __init__(self, good: Points, bad: Points) -> None:
        self._good = good
        self._bad = bad

        good_covariance = good.query_kernel(good) + _NOISE * np.eye(len(good))
        self._good_precision = np.linalg.inv(good_covariance)
        self._good_to_bad = good.query_kernel(bad)

        # A bad answer's reward is 0, so its residual is the negative of what was expected.
        mean, covariance = self._given_references(bad)
        bad_covariance = covariance + _NOISE * np.eye(len(bad))
        self._bad_weights = np.linalg.solve(bad_covariance, -mean)

    def __call__(self, points: Points) -> Matrix:
        """Return the expected reward of each point, which is not yet a probability."""
        mean, covariance = self._given_references(points)
        return np.asarray(mean + covariance @ self._bad_weights)

    def _given_references(self, points: Points) -> tuple[Matrix, Matrix]:
        """Return the mean, [points], and the covariance with the bad answers, [points, bad]."""
        weights = points.query_kernel(self._good) @ self._good_precision
        mean = (weights * points.reply_kernel(self._good)).sum(axis=1)

        unexplained = points.query_kernel(self._bad) - weights @ self._good_to_bad
        covariance = unexplained * points.reply_kernel(self._bad)
        return mean, covariance


def fit_platt_scaling(points: Points, is_good: Matrix, folds: Matrix) -> Any:
    """Fit a classifier that turns the posterior's scores into probabilities.

    The scores are cross-validated. Other tasks' references count as bad answers.
    """
    rng = np.random.default_rng(0)
    scores = []
    targets = []
    for fold in range(FOLDS):
        in_fold = folds == fold
        good = points[is_good & ~in_fold]
        bad = points[~is_good & ~in_fold]
        posterior = Posterior(good, bad)

        scores.append(posterior(points[in_fold]))
        targets.append(is_good[in_fold])

        mismatches = _mismatches(points, is_good, in_fold, rng)
        scores.append(posterior(mismatches))
        targets.append(np.zeros(len(mismatches), dtype=bool))

    features = np.concatenate(scores)[:, None]
    classifier = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced")
    return classifier.fit(features, np.concatenate(targets))


def _mismatches(
    points: Points, is_good: Matrix, in_fold: Matrix, rng: np.random.Generator
) -> Points:
    """Pair the queries of a fold's references with random references that differ from theirs."""
    good_rows_in_fold = np.flatnonzero(is_good & in_fold)
    query_rows = np.repeat(good_rows_in_fold, _MISMATCHES_PER_REFERENCE)
    reply_rows = rng.choice(np.flatnonzero(is_good), len(query_rows))
    pairs = Points(
        queries=points.queries[query_rows],
        replies=points.replies[reply_rows],
        reply_hashes=points.reply_hashes[reply_rows],
    )
    return pairs[points.reply_hashes[query_rows] != pairs.reply_hashes]
