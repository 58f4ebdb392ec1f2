"""The reward model's parts for long replies, where likeness to known replies says little."""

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
_TRAIT_WEIGHT_IN_PAIRS = 0.5
# Traits are clipped, so that a reply earns nothing by going to extremes, as in length.
_MOST_DEVIATIONS = 2


class _Features:
    """A reply's embedding, and traits that hold across topics."""

    def __init__(self, embed: Embed, labelled: Sequence[Wording], trait_weight: float) -> None:
        self._embed = embed
        self._trait_weight = trait_weight
        self._scaler = StandardScaler()
        self._scaler.fit(self._traits(labelled))

    def __call__(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        traits = self._scaler.transform(self._traits(wordings))
        traits = np.clip(traits, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        replies = self._embed([wording.reply for wording in wordings])
        return np.hstack([replies, self._trait_weight * traits])

    def _traits(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        queries = self._embed([wording.query for wording in wordings])
        replies = self._embed([wording.reply for wording in wordings])
        relevance = (queries * replies).sum(axis=1)
        styles = [_style(wording) for wording in wordings]
        return np.column_stack([relevance, styles])


class FreeTextModel:
    """A logistic regression from a reply's features to its verdict."""

    def __init__(self, embed: Embed, good: list[Wording], bad: list[Wording]) -> None:
        wordings = good + bad
        is_good = [True] * len(good) + [False] * len(bad)

        self._features = _Features(embed, wordings, _TRAIT_WEIGHT)
        self._classifier = LogisticRegression(class_weight="balanced")
        self._classifier.fit(self._features(wordings), is_good)

    def __call__(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        """Return each reply's probability of being good."""
        probabilities = self._classifier.predict_proba(self._features(wordings))
        return np.asarray(probabilities[:, 1])


class PairModel:
    """A Bradley-Terry model of which of two replies to one prompt is the better.

    It is fitted to the difference of their features, in which the prompt's own topic cancels.
    """

    def __init__(self, embed: Embed, pairs: Sequence[tuple[Wording, Wording]]) -> None:
        better = [pair[0] for pair in pairs]
        worse = [pair[1] for pair in pairs]
        self._features = _Features(embed, better + worse, _TRAIT_WEIGHT_IN_PAIRS)
        self._average_reply = self._features(better + worse).mean(axis=0)

        leads = self._features(better) - self._features(worse)
        first_is_better = [True] * len(pairs) + [False] * len(pairs)
        self._classifier = LogisticRegression(fit_intercept=False)
        self._classifier.fit(np.vstack([leads, -leads]), first_is_better)

    def __call__(self, wordings: Sequence[Wording]) -> NDArray[Any]:
        """Return each reply's probability of being preferred to an average one."""
        leads = self._features(wordings) - self._average_reply
        return np.asarray(self._classifier.predict_proba(leads)[:, 1])


def _style(wording: Wording) -> list[float]:
    """Measure the reply's vocabulary, its variety, its lines, and what it takes from the query."""
    reply_words = _words(wording.reply)
    reply_trigrams = _trigrams(reply_words)
    query_words = _words(wording.query)
    query_trigrams = set(_trigrams(query_words))

    variety = 1.0
    echo = 0.0
    if reply_trigrams:
        variety = len(set(reply_trigrams)) / len(reply_trigrams)
        echoed = [trigram for trigram in reply_trigrams if trigram in query_trigrams]
        echo = len(echoed) / len(reply_trigrams)

    vocabulary = math.log1p(len(set(reply_words)))
    line_breaks = math.log1p(wording.reply.count("\n"))
    new_words = math.log1p(len(set(reply_words) - set(query_words)))
    return [vocabulary, variety, echo, line_breaks, new_words]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())


def _trigrams(words: list[str]) -> list[tuple[str, str, str]]:
    return list(zip(words, words[1:], words[2:], strict=False))
