"""Mixes the reward model's score with signals that need no label."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from learning.rewards.consensus import score_consensus
from learning.rewards.grounding import score_grounded
from learning.rewards.meaning import Entailment
from learning.types import Answer

Values = Sequence[float | None]
"""A score from 0 to 1 for each answer, or None where there is none."""

GROUNDED = "support by the input"
CONSENSUS = "agreement with the group"
LIKELIHOOD = "the policy's own likelihood"

_MODEL_WEIGHT = 2


def signal_values(signal: str, answers: Sequence[Answer], entailment: Entailment) -> Values:
    """Score the answers by one of the three signals."""
    if signal == GROUNDED:
        return [score.value for score in score_grounded(answers, entailment)]
    if signal == CONSENSUS:
        return [score.value for score in score_consensus(answers)]
    return _relative_likelihoods(answers)


def _relative_likelihoods(answers: Sequence[Answer]) -> Values:
    """Return each reply's likelihood, as a share of that of the likeliest reply to its task."""
    highest: dict[str, float] = {}
    for answer in answers:
        if answer.logprob is not None:
            highest[answer.task.id] = max(answer.logprob, highest.get(answer.task.id, -math.inf))

    return [
        None if answer.logprob is None else math.exp(answer.logprob - highest[answer.task.id])
        for answer in answers
    ]


def blended(model_values: Values, signals: Sequence[Values]) -> list[float | None]:
    """Return a weighted mean for each answer. One that the model cannot score has none."""
    means: list[float | None] = []
    for model_value, *signal_row in zip(model_values, *signals, strict=True):
        if model_value is None:
            means.append(None)
            continue
        others = [value for value in signal_row if value is not None]
        means.append(fmean([model_value] * _MODEL_WEIGHT + others))
    return means


@dataclass(frozen=True)
class BlendedModel:
    """A reward model with the signals that were found to help it."""

    model: Callable[[Sequence[Answer]], Values]
    signals: Sequence[str]
    entailment: Entailment

    def __call__(self, answers: Sequence[Answer]) -> Values:
        signals = [signal_values(signal, answers, self.entailment) for signal in self.signals]
        return blended(self.model(answers), signals)
