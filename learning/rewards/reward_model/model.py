"""The reward model, which predicts whether a reply would be flagged good.

Its core is a Gaussian process over (query, reply). `QuerySpace` lets unlabelled traffic help,
`FreeTextModel` joins in where good replies seldom repeat, and a failed conversation counts
through `OutcomeModel`.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from learning.rewards.reward_model.free_text import FreeTextModel
from learning.rewards.reward_model.gaussian_process import (
    FOLDS,
    Matrix,
    Points,
    Posterior,
    fit_platt_scaling,
)
from learning.rewards.reward_model.outcomes import OutcomeModel
from learning.rewards.reward_model.query_space import QuerySpace
from learning.rewards.reward_model.types import Embed
from learning.rewards.reward_model.wording import Wording
from learning.rewards.terms import MIN_REFERENCES, can_fit_learned_term
from learning.types import Answer, Task

_MAX_LABELLED = 2000
_MAX_TRAFFIC = 4000
_TRAFFIC_CHARACTERS = 600_000
_CHARACTERS_EMBEDDED = 1000
_NOVELTY_OF_FREE_TEXT = 0.5


class RewardModel:
    """Scores answers by the labels of the tasks that it was fitted to."""

    def __init__(self, embed: Embed, tasks: Sequence[Task]) -> None:
        self._embed = embed
        self._query_space = QuerySpace(embed, _latest_queries(tasks))

        good_answers, bad_answers = _latest_labelled(tasks)
        self._has_seen_good_calls = any(answer.reply.calls for answer in good_answers)
        good = _wordings_of(good_answers)
        bad = _wordings_of(bad_answers)

        points = self._points(good + bad)
        is_good = np.arange(len(points)) < len(good)
        folds = _folds_by_task(good_answers + bad_answers)
        self._posterior = Posterior(points[is_good], points[~is_good])
        self._platt_scaling = fit_platt_scaling(points, is_good, folds)

        # This is the Good-Turing estimate of the chance that a good reply has a new wording.
        # Where good replies repeat, as the names of classes do, a new wording is rarely good.
        self._good_replies = Counter(wording.reply for wording in good)
        seen_once = list(self._good_replies.values()).count(1)
        self._novelty = (1 + seen_once) / (1 + len(good))

        self._free_text = None
        if self._novelty > _NOVELTY_OF_FREE_TEXT and len(bad) >= MIN_REFERENCES:
            self._free_text = FreeTextModel(embed, good, bad)
        self._outcomes = OutcomeModel.fit(embed, tasks)

    @classmethod
    def fit(cls, embed: Embed, tasks: Sequence[Task]) -> Self | None:
        """Fit a model, or return None while there are too few labels to tell good from bad."""
        if not can_fit_learned_term(tasks):
            return None
        return cls(embed, tasks)

    def __call__(self, answers: Sequence[Answer]) -> list[float | None]:
        """Return each answer's probability of being flagged good.

        A tool call has none if the model has seen no good call.
        """
        wordings = _wordings_of(answers)
        probabilities = self._reply_probabilities(wordings)
        if self._outcomes:
            outcome_probabilities = self._outcomes(answers, wordings)
            probabilities = _multiply_odds(probabilities, outcome_probabilities)

        results: list[float | None] = []
        for answer, wording, probability in zip(answers, wordings, probabilities, strict=True):
            if answer.reply.calls and not self._has_seen_good_calls:
                results.append(None)
            elif wording.reply in self._good_replies:
                results.append(float(probability))
            else:
                results.append(float(probability) * self._novelty)
        return results

    def _reply_probabilities(self, wordings: Sequence[Wording]) -> Matrix:
        """Return the mean estimate of the parts that are fitted to labels on single replies."""
        scores = self._posterior(self._points(wordings))
        calibrated = self._platt_scaling.predict_proba(scores[:, None])
        estimates = [calibrated[:, 1]]
        if self._free_text:
            estimates.append(self._free_text(wordings))
        return np.asarray(np.mean(estimates, axis=0))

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


def _latest_labelled(tasks: Sequence[Task]) -> tuple[list[Answer], list[Answer]]:
    """Return the latest good answers, and the latest bad ones."""
    good = []
    bad = []
    for task in tasks:
        if task.reference.reply:
            good.append(Answer(task, task.reference.reply))
        for reply in task.reference.bad_replies:
            bad.append(Answer(task, reply))
    return good[-_MAX_LABELLED:], bad[-_MAX_LABELLED:]


def _wordings_of(answers: Sequence[Answer]) -> list[Wording]:
    return [Wording.of(answer.task.prompt, answer.reply) for answer in answers]


def _folds_by_task(answers: Sequence[Answer]) -> Matrix:
    """Return each answer's fold. All the answers to one task share a fold."""
    fold_of_task: dict[str, int] = {}
    for position, answer in enumerate(answers):
        fold_of_task.setdefault(answer.task.id, position % FOLDS)
    return np.array([fold_of_task[answer.task.id] for answer in answers])


def _multiply_odds(first: Matrix, second: Matrix) -> Matrix:
    """Combine two probabilities, so that one which says nothing leaves the other as it was."""
    both_good = first * second
    both_bad = (1 - first) * (1 - second)
    return np.asarray(both_good / (both_good + both_bad))
