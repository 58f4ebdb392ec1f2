"""Measures the learned term where it counts: on the policy's own replies to one prompt.

Before GRPO, the policy answers some validation tasks several times. Their references say which
reply of two is the better, and the learned term must say the same without seeing them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from learning.rewards.grader import Grader
from learning.rewards.meaning.json_replies import is_json
from learning.rewards.reward_model import blend
from learning.rewards.reward_model.blend import BlendedModel, Values
from learning.rewards.score import REWARD_TIE
from learning.rewards.terms import GroundedTerm
from learning.stats.intervals import wilson_interval
from learning.training.records import LearnedTermCheck
from learning.training.scoring import UnscoredGroup, raise_if_most_failed, score_groups
from learning.training.validation import reference_grader
from learning.types import Answer

MIN_TASKS = 15
"""With fewer tasks whose replies differ in quality, the check decides nothing."""
MAX_TASKS = 64

_CHANCE = 0.5
_STANDARD_ERRORS_TO_ADD_A_SIGNAL = 2


@dataclass(frozen=True)
class _Replies:
    """The replies of the groups in which some are better than others."""

    answers: list[Answer]
    """Their tasks have no labels."""
    qualities: list[float]
    """Each one's score against its reference."""
    groups: list[range]
    """The positions of each group's replies."""

    def ordering_accuracies(self, values: Values) -> list[float]:
        """Return each group's share of pairs that are in the right order. A tie is half right."""
        accuracies = []
        for group in self.groups:
            outcomes = [
                (1 + np.sign((values[better] or 0) - (values[worse] or 0))) / 2
                for better, worse in permutations(group, 2)
                if self.qualities[better] - self.qualities[worse] > REWARD_TIE
            ]
            accuracies.append(float(np.mean(outcomes)))
        return accuracies

    def qualities_of_favourites(self, values: Values) -> list[float]:
        """Return the quality of each group's highest-scored reply, towards which GRPO moves."""
        favourites = [max(group, key=lambda row: values[row] or 0) for group in self.groups]
        return [self.qualities[row] for row in favourites]


def check_learned_term(grader: Grader, groups: Sequence[UnscoredGroup]) -> LearnedTermCheck:
    """Measure the grader's reward model on groups whose tasks have references."""
    replies = _compare_with_references(grader, groups)
    if grader.reward_model is None or len(replies.groups) < MIN_TASKS:
        return LearnedTermCheck(tasks=len(replies.groups))

    model_values = grader.reward_model(replies.answers)
    signals = _helpful_signals(grader, replies, model_values)
    values = blend.blended(model_values, list(signals.values()))

    accuracies = replies.ordering_accuracies(values)
    accuracy = float(np.mean(accuracies))
    return LearnedTermCheck(
        tasks=len(accuracies),
        accuracy=accuracy,
        interval=wilson_interval(accuracy, len(accuracies)),
        signals=list(signals),
        left_out=accuracy - _standard_error(accuracies) <= _CHANCE,
    )


def checked_grader(grader: Grader, check: LearnedTermCheck | None) -> Grader:
    """Return the grader without its reward model, or with signals added, as the check found."""
    if check is None or grader.reward_model is None:
        return grader
    if check.left_out:
        return replace(grader, reward_model=None)
    model = BlendedModel(grader.reward_model, check.signals, grader.entailment)
    return replace(grader, reward_model=model)


def _compare_with_references(grader: Grader, unscored: Sequence[UnscoredGroup]) -> _Replies:
    varied = [group for group in unscored if len(group.rollouts) > 1]
    scored = score_groups(reference_grader(grader), varied)
    raise_if_most_failed(scored)

    replies = _Replies(answers=[], qualities=[], groups=[])
    for group, scored_group in zip(varied, scored, strict=True):
        answers = []
        qualities = []
        for answer, rollout in zip(group.answers, scored_group.rollouts, strict=True):
            if rollout.grade.reward is not None:
                answers.append(replace(answer, task=answer.task.without_labels()))
                qualities.append(rollout.grade.reward)

        if qualities and max(qualities) - min(qualities) > REWARD_TIE:
            start = len(replies.answers)
            replies.groups.append(range(start, start + len(answers)))
            replies.answers.extend(answers)
            replies.qualities.extend(qualities)
    return replies


def _helpful_signals(grader: Grader, replies: _Replies, model_values: Values) -> dict[str, Values]:
    """Add each signal with which the favourite replies are better, beyond the noise."""
    helpful: dict[str, Values] = {}
    qualities = replies.qualities_of_favourites(model_values)
    for signal in _available_signals(grader, replies.answers):
        values = blend.signal_values(signal, replies.answers, grader.entailment)
        with_signal = blend.blended(model_values, [*helpful.values(), values])
        new_qualities = replies.qualities_of_favourites(with_signal)

        gains = np.subtract(new_qualities, qualities).tolist()
        if np.mean(gains) > _STANDARD_ERRORS_TO_ADD_A_SIGNAL * _standard_error(gains):
            helpful[signal] = values
            qualities = new_qualities
    return helpful


def _available_signals(grader: Grader, answers: Sequence[Answer]) -> list[str]:
    """Return the signals to try. Support for prose takes a model, which the rubric must ask for."""
    structured = [answer for answer in answers if answer.reply.calls or is_json(answer.reply.text)]
    are_structured = len(structured) > len(answers) / 2
    is_asked_for = any(isinstance(term, GroundedTerm) for term in grader.rubric.terms)

    signals = [blend.CONSENSUS, blend.LIKELIHOOD]
    if are_structured or is_asked_for:
        signals.insert(0, blend.GROUNDED)
    return signals


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values))
