"""The part of the learned term that is fitted to verdicts on whole conversations."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from learning.rewards.wording import Wording
from learning.types import Answer, Conversation, Prompt, Reply, Task

Embed = Callable[[Sequence[str]], NDArray[Any]]
_Turn = tuple[Prompt, Reply]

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
        failed = [task for task in tasks if task.reference.failed]
        good = [task for task in tasks if task.reference.reply]
        if not (failed and good):
            return None
        return cls(
            embed, _by_conversation(good, _good_turns), _by_conversation(failed, _recorded_turns)
        )

    def __call__(self, answers: Sequence[Answer]) -> NDArray[Any]:
        """Return each answer's chance of a good verdict. An episode counts by all its turns."""
        wordings = [_wordings(_sampled_turns(answer)) for answer in answers]
        vectors = self._embed([text for own in wordings for text in own])
        ends = np.cumsum([len(own) for own in wordings])
        means = np.stack([own.mean(axis=0) for own in np.split(vectors, ends[:-1])])
        return np.asarray(self._model.predict_proba(means)[:, 1])


def _turns_between(conversation: Conversation, first: int, last: int) -> Iterator[_Turn]:
    for turn in conversation.turns:
        if first <= turn <= last:
            prompt = Prompt(conversation, turn)
            yield prompt, prompt.recorded_reply


def _recorded_turns(task: Task) -> list[_Turn]:
    if task.last_turn is None:
        return [(task.prompt, task.recorded_reply)]
    return list(_turns_between(task.prompt.conversation, task.prompt.turn, task.last_turn))


def _good_turns(task: Task) -> list[_Turn]:
    """An episode that went well is good in all its turns. A corrected one gives its reply."""
    if task.episode and task.reference.no_other_writes:
        return _recorded_turns(task)
    return [(task.prompt, task.reference.reply or Reply())]


def _sampled_turns(answer: Answer) -> list[_Turn]:
    prompt = answer.task.prompt
    earlier: list[_Turn] = []
    if answer.trajectory:
        played = Conversation([*prompt.messages, *answer.trajectory.steps])
        earlier += _turns_between(played, prompt.turn, len(played.messages))
    return [*earlier, (prompt, answer.reply)]


def _by_conversation(
    tasks: Sequence[Task], turns_of: Callable[[Task], list[_Turn]]
) -> list[list[str]]:
    """Return the latest conversations' replies."""
    conversations = defaultdict[str, list[Task]](list)
    for task in tasks:
        conversations[task.trace_id or task.id].append(task)
    replies = []
    for own in [*conversations.values()][-_MOST_CONVERSATIONS:]:
        # Episodes that start in the middle cover the same turns again.
        turns = {prompt.turn: (prompt, reply) for task in own for prompt, reply in turns_of(task)}
        replies.append(_wordings([*turns.values()]))
    return replies


def _wordings(turns: Sequence[_Turn]) -> list[str]:
    """A long conversation gives an even sample of its replies."""
    sample = turns[:: 1 + len(turns) // _MOST_TURNS]
    return [Wording.of(prompt, reply).reply for prompt, reply in sample]
