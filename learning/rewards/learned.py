"""The reward model that is fitted to a project's flags.

It is a Gaussian process over (query, reply), with a product kernel. A reference gives its
query's whole reward curve: high for replies like it, and low for the rest. A bad flag gives one
point. Unlabelled traffic helps too: each query's embedding is drawn towards its neighbours', so
that a label spreads along its cluster. A failed conversation counts through `OutcomeModel`.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from learning.rewards.free_text import FreeTextModel
from learning.rewards.outcomes import Embed, OutcomeModel
from learning.rewards.terms import MIN_REFERENCES, can_fit_learned_term
from learning.rewards.wording import Wording
from learning.types import Answer, Task

Matrix = NDArray[Any]

_MAX_LABELLED = 2000
_MAX_TRAFFIC = 4000
_TRAFFIC_CHARACTERS = 600_000
_CHARACTERS_EMBEDDED = 1000
_NEIGHBOURS = 10
_PULL = 0.9
_SMOOTHING_ROUNDS = 10
_QUERY_SHARPNESS = 2.0
_REPLY_SHARPNESS = 6.0
_NOISE = 0.05
_REWORDING_DISCOUNT = 0.6
_FOLDS = 4


class _QuerySpace:
    def __init__(self, embed: Embed, traffic: Sequence[str]) -> None:
        self._embed = embed
        vectors = embed(traffic)
        self._centre = vectors.mean(axis=0)
        self._plain = self._smoothed = normalize(vectors - self._centre)
        # With little traffic, ten neighbours would reach into other clusters.
        self._count = int(np.clip(len(traffic) // 60, 1, _NEIGHBOURS))
        neighbours = self._neighbours(self._plain)
        for _ in range(_SMOOTHING_ROUNDS):
            self._smoothed = self._pulled(self._plain, neighbours)

    def __call__(self, queries: Sequence[str]) -> Matrix:
        plain = normalize(self._embed(queries) - self._centre)
        return np.asarray(normalize(self._pulled(plain, self._neighbours(plain))))

    def _neighbours(self, plain: Matrix) -> Matrix:
        return np.argpartition(-plain @ self._plain.T, self._count - 1)[:, : self._count]

    def _pulled(self, plain: Matrix, neighbours: Matrix) -> Matrix:
        return np.asarray((1 - _PULL) * plain + _PULL * self._smoothed[neighbours].mean(axis=1))


@dataclass(frozen=True)
class _Points:
    """Answers, embedded."""

    queries: Matrix
    replies: Matrix
    texts: Matrix

    def __getitem__(self, rows: Matrix) -> "_Points":
        return _Points(self.queries[rows], self.replies[rows], self.texts[rows])

    def query_kernel(self, other: "_Points") -> Matrix:
        return np.asarray(np.exp(_QUERY_SHARPNESS * (self.queries @ other.queries.T - 1)), float)

    def reply_kernel(self, other: "_Points") -> Matrix:
        # Embeddings miss case and punctuation, which matter when a program reads the reply.
        wording = np.where(self.texts[:, None] == other.texts, 1.0, _REWORDING_DISCOUNT)
        return np.asarray(wording * np.exp(_REPLY_SHARPNESS * (self.replies @ other.replies.T - 1)))


class _Posterior:
    def __init__(self, good: _Points, bad: _Points) -> None:
        self._good = good
        self._bad = bad
        self._inverse = np.linalg.inv(good.query_kernel(good) + _NOISE * np.eye(len(good.texts)))
        self._good_to_bad = good.query_kernel(bad)
        expected, covariance = self._given_references(bad)
        self._surprise = np.linalg.solve(covariance + _NOISE * np.eye(len(bad.texts)), -expected)

    def __call__(self, points: _Points) -> Matrix:
        expected, covariance = self._given_references(points)
        return np.asarray(expected + covariance @ self._surprise)

    def _given_references(self, points: _Points) -> tuple[Matrix, Matrix]:
        """The mean, [points], and the covariance with the bad answers, [points, bad]."""
        weights = points.query_kernel(self._good) @ self._inverse
        unexplained = points.query_kernel(self._bad) - weights @ self._good_to_bad
        expected = (weights * points.reply_kernel(self._good)).sum(axis=1)
        return expected, unexplained * points.reply_kernel(self._bad)


class RewardModel:
    def __init__(self, embed: Embed, tasks: Sequence[Task]) -> None:
        self._embed = embed
        self._space = _QuerySpace(embed, _latest_queries(tasks))
        right = [(task, task.reference.reply) for task in tasks if task.reference.reply]
        right = right[-_MAX_LABELLED:]
        wrong = [(task, reply) for task in tasks for reply in task.reference.bad_replies]
        wrong = wrong[-_MAX_LABELLED:]
        self._knows_calls = any(reply.calls for _, reply in right)
        good = [Wording.of(task.prompt, reply) for task, reply in right]
        bad = [Wording.of(task.prompt, reply) for task, reply in wrong]
        points = self._points(good + bad)
        is_good = np.arange(len(good + bad)) < len(good)
        self._posterior = _Posterior(points[is_good], points[~is_good])

        # Good-Turing: where good replies repeat, as labels do, a new wording is rarely good.
        self._wordings = Counter(reply for _, reply in good)
        self._novelty = (1 + list(self._wordings.values()).count(1)) / (1 + len(good))

        task_ids = [task.id for task, _ in right + wrong]
        folds = {name: n % _FOLDS for n, name in reversed(list(enumerate(task_ids)))}
        self._calibration = _calibrate(points, is_good, np.array([*map(folds.get, task_ids)]))
        self._free_text = None
        if self._novelty > 0.5 and len(bad) >= MIN_REFERENCES:
            self._free_text = FreeTextModel(embed, good, bad)
        self._outcomes = OutcomeModel.fit(embed, tasks)

    @classmethod
    def fit(cls, embed: Embed, tasks: Sequence[Task]) -> Self | None:
        """Return None while there are too few labels to tell good from bad."""
        return cls(embed, tasks) if can_fit_learned_term(tasks) else None

    def __call__(self, answers: Sequence[Answer]) -> list[float | None]:
        """Return each answer's chance of being flagged good.

        A tool call has none if the model has seen no good call.
        """
        wordings = [Wording.of(answer.task.prompt, answer.reply) for answer in answers]
        raw = self._posterior(self._points(wordings))
        parts = [self._calibration.predict_proba(raw[:, None])[:, 1]]
        if self._free_text:
            parts.append(self._free_text(wordings))
        chances = np.mean(parts, axis=0)
        if self._outcomes:
            # As odds, so that verdicts which say nothing of a reply leave its chance as it was.
            outcome = self._outcomes(answers)
            chances = chances * outcome / (chances * outcome + (1 - chances) * (1 - outcome))
        return [
            None
            if answer.reply.calls and not self._knows_calls
            else float(chance) * (1 if wording.reply in self._wordings else self._novelty)
            for answer, wording, chance in zip(answers, wordings, chances, strict=True)
        ]

    def _points(self, wordings: Sequence[Wording]) -> _Points:
        texts = [reply for _, reply in wordings]
        queries = self._space([query for query, _ in wordings])
        return _Points(queries, self._embed(texts), np.array([hash(text) for text in texts]))


def _latest_queries(tasks: Sequence[Task]) -> list[str]:
    """Long queries take far longer to embed, so fewer of them are taken."""
    queries = [task.prompt.query for task in tasks[-_MAX_TRAFFIC:]]
    usual_length = float(np.mean([min(len(query), _CHARACTERS_EMBEDDED) for query in queries]))
    return queries[-int(_TRAFFIC_CHARACTERS / max(usual_length, 1)) :]


def _calibrate(points: _Points, is_good: Matrix, folds: Matrix) -> Any:
    """Platt scaling on cross-validated scores. Other tasks' references count as bad answers."""
    rng = np.random.default_rng(0)
    scores = []
    outcomes = []
    for fold in range(_FOLDS):
        out = folds == fold
        posterior = _Posterior(points[is_good & ~out], points[~is_good & ~out])
        scores.append(posterior(points[out]))
        outcomes.append(is_good[out])
        own = np.repeat(np.flatnonzero(is_good & out), 4)
        other = rng.choice(np.flatnonzero(is_good), len(own))
        swapped = _Points(points.queries[own], points.replies[other], points.texts[other])
        scores.append(posterior(swapped[points.texts[own] != swapped.texts]))
        outcomes.append(np.zeros(len(scores[-1]), dtype=bool))
    raw = np.concatenate(scores)[:, None]
    return LogisticRegression(C=100, class_weight="balanced").fit(raw, np.concatenate(outcomes))
