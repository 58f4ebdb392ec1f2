"""The order in which tasks are drawn."""

from collections.abc import Callable, Sequence

import numpy as np

from learning.rewards.grader import Grader
from learning.training.groups import Group
from learning.types import Answer, Task

_FAILURE_BOOST = 3.0
_SUSPECT_SHARE = 1 / 3
"""Of the boost, for each turn of a failed conversation, any of which may be the wrong one."""
_MOST_HALVINGS = 3
_MOST_MEASURED = 4000
_LEAST_SPREAD = 1 / 16


def _is_known_mistake(task: Task) -> bool:
    reference = task.reference
    flagged_bad = reference.reply is None and bool(reference.bad_replies)
    return flagged_bad or reference.corrected or reference.proposed_wrong


def draw_weights(tasks: Sequence[Task], grader: Grader) -> np.ndarray:
    """Tasks that production got wrong come up more often. Return one weight for each task."""
    failure = np.zeros(len(tasks))
    unlabelled = []
    for position, task in enumerate(tasks):
        reference = task.reference
        # A flagged conversation is two episodes already. Among mostly failures, giving up pays.
        if task.episode:
            continue
        if _is_known_mistake(task):
            failure[position] = 1
        elif reference.failed:
            failure[position] = _SUSPECT_SHARE
        elif reference.reply is None and not task.prompt.tools:
            unlabelled.append(position)
    if grader.reward_model and (latest := unlabelled[-_MOST_MEASURED:]):
        answers = [Answer(tasks[position], tasks[position].recorded_reply) for position in latest]
        doubt = [0 if chance is None else 1 - chance for chance in grader.reward_model(answers)]
        failure[unlabelled] = np.mean(doubt)
        failure[latest] = doubt
    return np.asarray(1 + _FAILURE_BOOST * failure)


def uncertainty_weights(
    tasks: Sequence[Task], draws: int, likelihoods: Callable[[Sequence[Task]], list[float]]
) -> np.ndarray:
    """An agent's turns come up more often where the policy is unsure. Return a weight for each.

    `likelihoods` gives the chance p that the policy takes a task's right action, or else its
    recorded one. Samples then differ as p (1 - p). A run of `draws` measures a few times as many.
    A turn that is known to have gone wrong keeps its full weight.
    """
    turns = [
        position
        for position, task in enumerate(tasks)
        if task.prompt.tools and not (task.episode or _is_known_mistake(task))
    ]
    weights = np.ones(len(tasks))
    labelled_last = sorted(turns, key=lambda position: bool(tasks[position].reference.reply))
    if measured := labelled_last[-min(2 * draws, _MOST_MEASURED) :]:
        chances = np.array(likelihoods([tasks[position] for position in measured]))
        spread = np.maximum(4 * chances * (1 - chances), _LEAST_SPREAD)
        weights[turns] = _LEAST_SPREAD
        weights[measured] = spread
    return weights


def draw(
    weights: np.ndarray, flat: np.ndarray, credit: np.ndarray, count: int
) -> tuple[list[int], np.ndarray]:
    """The `count` tasks that are most overdue, and everyone's credit afterwards. All are [tasks].

    Each earns credit by its weight and pays 1 for a draw, so its repeats are spread evenly. `flat`
    counts its latest groups in a row that had no spread, and each of those halves its weight.
    """
    rates = weights / 2 ** np.minimum(flat, _MOST_HALVINGS)
    waits = (1 - credit) / rates
    chosen = np.argsort(waits, kind="stable")[:count]
    credit = credit + rates * max(0.0, waits[chosen[-1]])
    credit[chosen] = np.minimum(credit[chosen] - 1, 1)
    return chosen.tolist(), credit


class TaskOrder:
    """Its state is in `flat` and `credit`, which it changes and a checkpoint keeps."""

    def __init__(
        self, tasks: Sequence[Task], weights: np.ndarray, flat: dict[str, int], credit: list[float]
    ) -> None:
        self._tasks = tasks
        self._weights = weights
        self._flat = flat
        self._credit = credit

    def next(self, count: int) -> list[Task]:
        flat = np.array([self._flat.get(task.id, 0) for task in self._tasks])
        chosen, credit = draw(self._weights, flat, np.array(self._credit), count)
        self._credit[:] = credit.tolist()
        return [self._tasks[position] for position in chosen]

    def note(self, groups: Sequence[Group]) -> None:
        for group in groups:
            name = group.item.task.id
            if group.teaches:
                self._flat.pop(name, None)
            elif not any(member.grade.errors for member in group.rollouts):
                self._flat[name] = self._flat.get(name, 0) + 1
