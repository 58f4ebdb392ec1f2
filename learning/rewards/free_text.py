"""The part of the learned term for long replies, where likeness to known replies says little."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from learning.rewards.wording import Wording

# Beside an embedding of length 1, so that a few traits do not drown it.
_TRAIT_WEIGHT = 0.1


class FreeTextModel:
    """A logistic regression on the reply's embedding, and on traits that hold across topics."""

    def __init__(
        self,
        embed: Callable[[Sequence[str]], NDArray[Any]],
        good: list[Wording],
        bad: list[Wording],
    ) -> None:
        self._embed = embed
        self._scaler = StandardScaler()
        self._scaler.fit(self._traits(good + bad))
        self._model = LogisticRegression(class_weight="balanced")
        self._model.fit(self._features(good + bad), [True] * len(good) + [False] * len(bad))

    def __call__(self, answers: Sequence[Wording]) -> NDArray[Any]:
        return np.asarray(self._model.predict_proba(self._features(answers))[:, 1])

    def _features(self, answers: Sequence[Wording]) -> NDArray[Any]:
        # Clipped, so that a reply earns nothing by going to extremes, as in length.
        traits = np.clip(self._scaler.transform(self._traits(answers)), -2, 2)
        return np.hstack([self._embed([reply for _, reply in answers]), _TRAIT_WEIGHT * traits])

    def _traits(self, answers: Sequence[Wording]) -> NDArray[Any]:
        queries = self._embed([query for query, _ in answers])
        relevance = (queries * self._embed([reply for _, reply in answers])).sum(axis=1)
        return np.column_stack([relevance, [_style(*answer) for answer in answers]])


def _style(query: str, reply: str) -> list[float]:
    asked, said = (re.findall(r"\w+", text.casefold()) for text in (query, reply))
    runs = [tuple(said[n : n + 3]) for n in range(len(said) - 2)]
    given = {tuple(asked[n : n + 3]) for n in range(len(asked) - 2)}
    variety = len(set(runs)) / len(runs) if runs else 1
    echo = sum(run in given for run in runs) / len(runs) if runs else 0
    return [math.log1p(len(set(said))), variety, echo, math.log1p(reply.count("\n"))]
