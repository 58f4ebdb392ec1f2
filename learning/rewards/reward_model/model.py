"""The reward model, which predicts whether a reply would be flagged good.

It has a part for each kind of reply and label, and uses those that the labels can fit:

- `FieldModel`, for JSON whose values are copied from the input. It needs no other part.
- `SimilarityModel`, which is strong where good replies repeat, as the names of classes do.
- `FreeTextModel`, where good replies seldom repeat.
- `PairModel`, for corrections and side-by-side votes on such replies.
- `OutcomeModel`, for verdicts on whole conversations.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from learning.rewards.reward_model.fields.model import FieldModel
from learning.rewards.reward_model.free_text import FreeTextModel, PairModel
from learning.rewards.reward_model.gaussian_process import Matrix
from learning.rewards.reward_model.outcomes import OutcomeModel
from learning.rewards.reward_model.similarity import SimilarityModel
from learning.rewards.reward_model.types import Embed
from learning.rewards.reward_model.wording import Wording, wordings_of
from learning.rewards.terms import MIN_REFERENCES, can_fit_learned_term
from learning.types import Answer, Task

_MAX_LABELLED = 2000
_NOVELTY_OF_FREE_TEXT = 0.5


class RewardModel:
    """Scores answers by the labels of the tasks that it was fitted to."""

    def __init__(self, embed: Embed, tasks: Sequence[Task]) -> None:
        good, bad = _latest_labelled(tasks)
        pairs = _latest_pairs(tasks)
        self._has_seen_good_calls = any(answer.reply.calls for answer in good)

        # This is the Good-Turing estimate of the chance that a good reply has a new wording.
        # Where good replies repeat, as the names of classes do, a new wording is rarely good.
        self._good_replies = Counter(wording.reply for wording in wordings_of(good))
        seen_once = list(self._good_replies.values()).count(1)
        self._novelty = (1 + seen_once) / (1 + len(good))
        is_free_text = self._novelty > _NOVELTY_OF_FREE_TEXT

        self._fields = None if self._has_seen_good_calls else FieldModel.fit(embed, good)
        self._parts: list[Callable[[Sequence[Wording]], Matrix]] = []
        self._outcomes = None
        if self._fields:
            return

        has_references = len(good) >= MIN_REFERENCES
        fits_pairs = len(pairs) >= MIN_REFERENCES and (is_free_text or not has_references)
        if not fits_pairs:
            # Of two class labels only one is right, so a vote says as much as a bad flag.
            bad += _outvoted(tasks)

        has_contrast = bool(bad) or len({answer.reply.text for answer in good}) > 1
        if has_references and has_contrast:
            self._parts.append(SimilarityModel(embed, tasks, good, bad))
        if is_free_text and min(len(good), len(bad)) >= MIN_REFERENCES:
            self._parts.append(FreeTextModel(embed, wordings_of(good), wordings_of(bad)))
        if fits_pairs:
            self._parts.append(PairModel(embed, pairs))
        self._outcomes = OutcomeModel.fit(embed, tasks)

    @classmethod
    def fit(cls, embed: Embed, tasks: Sequence[Task]) -> Self | None:
        """Fit a model, or return None while there are too few labels to tell good from bad."""
        if not can_fit_learned_term(tasks):
            return None
        return cls(embed, tasks)

    def __call__(self, answers: Sequence[Answer]) -> list[float | None]:
        """Return each answer's probability of being flagged good, or its expected field F1.

        A tool call has no score if the model has seen no good call.
        """
        if self._fields:
            scores = self._fields(answers)
        elif self._parts:
            scores = self._probabilities(answers)
        else:
            return [None] * len(answers)

        return [
            None if answer.reply.calls and not self._has_seen_good_calls else float(score)
            for answer, score in zip(answers, scores, strict=True)
        ]

    def _probabilities(self, answers: Sequence[Answer]) -> Matrix:
        wordings = wordings_of(answers)
        probabilities = np.mean([part(wordings) for part in self._parts], axis=0)
        if self._outcomes:
            outcome_probabilities = self._outcomes(answers, wordings)
            probabilities = _multiply_odds(probabilities, outcome_probabilities)

        is_known = [wording.reply in self._good_replies for wording in wordings]
        return np.asarray(probabilities * np.where(is_known, 1, self._novelty))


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


def _outvoted(tasks: Sequence[Task]) -> list[Answer]:
    """Return the latest answers that lost a side-by-side vote."""
    answers = [Answer(task, worse) for task in tasks for _, worse in task.reference.preferences]
    return answers[-_MAX_LABELLED:]


def _latest_pairs(tasks: Sequence[Task]) -> list[tuple[Wording, Wording]]:
    """Return the latest pairs of replies to one prompt, each with the better one first."""
    pairs = []
    for task in tasks:
        reference = task.reference
        pairs += [(task.prompt, better, worse) for better, worse in reference.preferences]
        if reference.reply:
            pairs += [(task.prompt, reference.reply, bad) for bad in reference.bad_replies]

    return [
        (Wording.of(prompt, better), Wording.of(prompt, worse))
        for prompt, better, worse in pairs[-_MAX_LABELLED:]
    ]


def _multiply_odds(first: Matrix, second: Matrix) -> Matrix:
    """Combine two probabilities, so that one which says nothing leaves the other as it was."""
    both_good = first * second
    both_bad = (1 - first) * (1 - second)
    return np.asarray(both_good / (both_good + both_bad))
