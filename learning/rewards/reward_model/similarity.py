"""The reward model's part that scores a reply by its likeness to labelled replies to like queries.

Its core is a Gaussian process over (query, reply). `QuerySpace` lets unlabelled traffic help.
"""

from collections.abc import Sequence

import numpy as np

from learning.rewards.reward_model.gaussian_process import (
    FOLDS,
    Matrix,
    Points,
    Posterior,
    fit_platt_scaling,
)
from learning.rewards.reward_model.query_space import QuerySpace
from learning.rewards.reward_model.types import Embed
from learning.rewards.reward_model.wording import Wording, wordings_of
from learning.types import Answer, Task

_MAX_TRAFFIC = 4000
_TRAFFIC_CHARACTERS = 600_000
_CHARACTERS_EMBEDDED = 1000


class SimilarityModel:
    """Spreads each label to the queries and replies that are near its own."""

    def __init__(
        self, embed: Embed, traffic: Sequence[Task], good: list[Answer], bad: list[Answer]
    ) -> None:
        self._embed = embed
        self._query_space = QuerySpace(embed, _latest_queries(traffic))

        points = self._points(wordings_of(good + bad))
        is_good = np.arange(len(points)) < len(good)
        self._posterior = Posterior(points[is_good], points[~is_good])
        self._platt_scaling = fit_platt_scaling(points, is_good, _folds_by_task(good + bad))

    def __call__(self, wordings: Sequence[Wording]) -> Matrix:
        """Return each reply's probability of being good."""
        scores = self._posterior(self._points(wordings))
        calibrated = self._platt_scaling.predict_proba(scores[:, None])
        return np.asarray(calibrated[:, 1])

    def _points(self, wordings: Sequence[Wording]) -> Points:
        queries = [wording.query for wording in wordings]
        replies = [wording.reply for wording in wordings]
        return Points(
            queries=self._query_space(queries),
            replies=self._embed(replies),
            reply_hashes=np.array([hash(reply) for reply in replies]),
        )


def _latest_queries(tasks: Sequence[Task]) -> list[str]:
    """Return the latest queries. Long ones take far longer to embed, so fewer of them are taken."""
    queries = [task.prompt.query for task in tasks[-_MAX_TRAFFIC:]]
    lengths = [min(len(query), _CHARACTERS_EMBEDDED) for query in queries]
    mean_length = max(float(np.mean(lengths)), 1)
    count = int(_TRAFFIC_CHARACTERS / mean_length)
    return queries[-count:]


def _folds_by_task(answers: Sequence[Answer]) -> Matrix:
    """Return each answer's fold. All the answers to one task share a fold."""
    fold_of_task: dict[str, int] = {}
    for position, answer in enumerate(answers):
        fold_of_task.setdefault(answer.task.id, position % FOLDS)
    return np.array([fold_of_task[answer.task.id] for answer in answers])
