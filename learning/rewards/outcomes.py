"""The part of the learned term that is fitted to verdicts on whole conversations."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from learning.rewards.wording import Wording
from learning.types import Reply, Task

Embed = Callable[[Sequence[str]], NDArray[Any]]

_MOST_CONVERSATIONS = 500
_MOST_TURNS = 16
# A mean of unit vectors varies little, so scikit-learn's default penalty would flatten it.
_INVERSE_PENALTY = 10


class OutcomeModel:
    """A logistic regression from the mean embedding of a conversation's replies to its verdict.

    A failure so counts as a whole, and no turn of it is taken to be the wrong one. The model is
    linear, so a single reply's score is its own part in that mean.
    """

    def __init__(self, embed: Embed, good: list[list[str]], failed: list[list[str]]) -> None:
        self._embed = embed
        means = np.stack([embed(replies).mean(axis=0) for replies in (*good, *failed)])
        self._model = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced")
        self._model.fit(means, [True] * len(good) + [False] * len(failed))

    @classmethod
    def fit(cls, embed: Embed, tasks: Sequence[Task]) -> Self | None:
        """Return None unless there are both failed conversations and good replies."""
        failed = [(task, task.recorded_reply) for task in tasks if task.reference.failed]
        good = [(task, task.reference.reply) for task in tasks if task.reference.reply]
        if not (failed and good):
            return None
        return cls(embed, _by_conversation(good), _by_conversation(failed))

    def __call__(self, replies: Sequence[str]) -> NDArray[Any]:
        return np.asarray(self._model.predict_proba(self._embed(replies))[:, 1])


def _by_conversation(turns: Sequence[tuple[Task, Reply]]) -> list[list[str]]:
    """Return the latest conversations' replies. A long one gives an even sample of them."""
    conversations = defaultdict[str, list[tuple[Task, Reply]]](list)
    for task, reply in turns:
        conversations[task.trace_id or task.id].append((task, reply))
    return [
        [
            Wording.of(task.prompt, reply).reply
            for task, reply in own[:: 1 + len(own) // _MOST_TURNS]
        ]
        for own in [*conversations.values()][-_MOST_CONVERSATIONS:]
    ]
