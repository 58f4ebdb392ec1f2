"""The reward model's part that is fitted to verdicts on whole conversations."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from learning.rewards.reward_model.types import Embed
from learning.rewards.reward_model.wording import Wording
from learning.types import Answer, Conversation, Prompt, Reply, Task

_MOST_CONVERSATIONS = 500
_MOST_TURNS = 16
# A mean of unit vectors varies little, so scikit-learn's default penalty would flatten it.
_INVERSE_PENALTY = 10


class _Turn(NamedTuple):
    prompt: Prompt
    reply: Reply


class OutcomeModel:
    """A logistic regression from the mean embedding of a conversation's replies to its verdict.

    So a failure counts as a whole, and none of its turns is taken to be the wrong one. The model
    is linear, so a single reply's score is its own part in that mean.
    """

    def __init__(self, embed: Embed, good: list[list[str]], failed: list[list[str]]) -> None:
        means = [embed(replies).mean(axis=0) for replies in good + failed]
        is_good = [True] * len(good) + [False] * len(failed)

        self._embed = embed
        self._classifier = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced")
        self._classifier.fit(np.stack(means), is_good)

    @classmethod
    def fit(cls, embed: Embed, tasks: Sequence[Task]) -> Self | None:
        """Fit a model, or return None unless there are failed conversations and good replies."""
        failed_tasks = [task for task in tasks if task.reference.failed]
        good_tasks = [task for task in tasks if task.reference.reply]
        if not failed_tasks or not good_tasks:
            return None

        return cls(
            embed,
            good=_replies_by_conversation(good_tasks, _good_turns),
            failed=_replies_by_conversation(failed_tasks, _recorded_turns),
        )

    def __call__(
        self, answers: Sequence[Answer], wordings: Sequence[Wording] | None = None
    ) -> NDArray[Any]:
        """Return each answer's probability of a good verdict. An episode counts by all its turns.

        A caller that has the answers' `wordings` passes them, since each may read a whole prompt.
        """
        if wordings is None:
            wordings = [Wording.of(answer.task.prompt, answer.reply) for answer in answers]

        texts: list[str] = []
        ends = []
        for answer, wording in zip(answers, wordings, strict=True):
            texts += _replies_of_answer(answer, wording)
            ends.append(len(texts))

        all_vectors = self._embed(texts)
        vectors_by_answer = np.split(all_vectors, ends[:-1])
        means = [vectors.mean(axis=0) for vectors in vectors_by_answer]
        probabilities = self._classifier.predict_proba(np.stack(means))
        return np.asarray(probabilities[:, 1])


def _replies_of_answer(answer: Answer, last_wording: Wording) -> list[str]:
    """Return an even sample of the replies that the policy gave, from the first to the last."""
    if not answer.trajectory:
        return [last_wording.reply]

    prompt = answer.task.prompt
    episode = Conversation([*prompt.messages, *answer.trajectory.steps])
    earlier_turns = _turns_between(episode, prompt.turn, len(episode.messages))

    stride = _stride(len(earlier_turns) + 1)
    replies = _reply_texts(earlier_turns[::stride])
    is_last_in_sample = len(earlier_turns) % stride == 0
    if is_last_in_sample:
        replies.append(last_wording.reply)
    return replies


def _replies_by_conversation(
    tasks: Sequence[Task], turns_of: Callable[[Task], list[_Turn]]
) -> list[list[str]]:
    """Return an even sample of the replies of each of the latest conversations."""
    tasks_by_trace: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        tasks_by_trace[task.trace_id or task.id].append(task)
    latest = list(tasks_by_trace.values())[-_MOST_CONVERSATIONS:]

    replies = []
    for conversation_tasks in latest:
        # Episodes that start in the middle cover the same turns again.
        turn_at_position = {}
        for task in conversation_tasks:
            for turn in turns_of(task):
                turn_at_position[turn.prompt.turn] = turn

        turns = list(turn_at_position.values())
        sample = turns[:: _stride(len(turns))]
        replies.append(_reply_texts(sample))
    return replies


def _good_turns(task: Task) -> list[_Turn]:
    """Return every turn of an episode that went well, and otherwise only the reference."""
    if task.episode and task.reference.no_other_writes:
        return _recorded_turns(task)
    return [_Turn(task.prompt, task.reference.reply or Reply())]


def _recorded_turns(task: Task) -> list[_Turn]:
    if task.last_turn is None:
        return [_Turn(task.prompt, task.recorded_reply)]
    return _turns_between(task.prompt.conversation, task.prompt.turn, task.last_turn)


def _turns_between(conversation: Conversation, first: int, last: int) -> list[_Turn]:
    turns = []
    for position in conversation.turns:
        if first <= position <= last:
            prompt = Prompt(conversation, position)
            turns.append(_Turn(prompt, prompt.recorded_reply))
    return turns


def _stride(turn_count: int) -> int:
    """Return the step that takes an even sample from a long conversation."""
    return 1 + turn_count // _MOST_TURNS


def _reply_texts(turns: Sequence[_Turn]) -> list[str]:
    return [Wording.of(turn.prompt, turn.reply).reply for turn in turns]
