"""The reward model's part for long replies, where likeness to known replies says little."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from learning.rewards.reward_model.types import Embed
from learning.rewards.reward_model.wording import Wording

# The traits stand beside an embedding of length 1, and must not drown it.
_TRAIT_WEIGHT = 0.1
# Traits are clipped, so that a reply earns nothing by going to extremes, as in length.
_MOST_DEVIATIONS = 2


class FreeTextModel:
    """A logistic regression on the reply's embedding, and on traits that hold across topics."""

    def __init__(self, embed: Embed, good: list[Wording], bad: list[Wording]) -> None:
        wordings = good + bad
        is_good = [True] * len(good) + [False] * len(bad)

        self._embed = embed
        self._scaler = StandardScaler()
        self._scaler.fit(self._traits(wordings))
        self._classifier = LogisticRegression(class_weight="balanced")
        self._classifier.fit(self._features(wordings), is_good)

    def __call__(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        """Return each reply's probability of being good."""
        probabilities = self._classifier.predict_proba(self._features(wordings))
        return np.asarray(probabilities[:, 1])

    def _features(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        traits = self._scaler.transform(self._traits(wordings))
        traits = np.clip(traits, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        replies = self._embed([wording.reply for wording in wordings])
        return np.hstack([replies, _TRAIT_WEIGHT * traits])

    def _traits(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        queries = self._embed([wording.query for wording in wordings])
        replies = self._embed([wording.reply for wording in wordings])
        relevance = (queries * replies).sum(axis=1)
        styles = [_style(wording) for wording in wordings]
        return np.column_stack([relevance, styles])


def _style(wording: Wording) -> list[float]:
    """Measure the reply's vocabulary, its variety, its echo of the query, and its lines."""
    reply_words = _words(wording.reply)
    reply_trigrams = _trigrams(reply_words)
    query_trigrams = set(_trigrams(_words(wording.query)))

    variety = 1.0
    echo = 0.0
    if reply_trigrams:
        variety = len(set(reply_trigrams)) / len(reply_trigrams)
        echoed = [trigram for trigram in reply_trigrams if trigram in query_trigrams]
        echo = len(echoed) / len(reply_trigrams)

    vocabulary = math.log1p(len(set(reply_words)))
    line_breaks = math.log1p(wording.reply.count("\n"))
    return [vocabulary, variety, echo, line_breaks]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _trigrams(words: list[str]) -> list[tuple[str, str, str]]:
    return list(zip(words, words[1:], words[2:], strict=False))
