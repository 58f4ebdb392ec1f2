"""The order in which tasks are drawn."""

from collections.abc import Sequence

import numpy as np

from learning.rewards.rubric import Grader
from learning.training.groups import Group, Prompted
from learning.types import Task

_FAILURE_BOOST = 3.0
_MOST_HALVINGS = 3


def draw_weights(tasks: Sequence[Task], grader: Grader) -> np.ndarray:
    """Tasks that production got wrong come up more often, where the reward can tell."""
    failure = np.array([float(task.corrected) for task in tasks])
    if grader.reward_model is not None and tasks:
        doubt = 1 - np.array(grader.reward_model([(task, task.output) for task in tasks]))
        failure = np.where([task.reference is None for task in tasks], doubt, failure)
    # A flagged conversation is two episodes already. On a mix of mostly failures, giving up pays.
    failure = np.where([task.recorded is None for task in tasks], failure, 0)
    return np.asarray(1 + _FAILURE_BOOST * failure)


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


class Draws:
    """Its state is in `flat` and `credit`, which it changes and a checkpoint keeps."""

    def __init__(
        self, items: Sequence[Prompted], grader: Grader, flat: dict[str, int], credit: list[float]
    ) -> None:
        self._items, self._flat, self._credit = items, flat, credit
        self._weights = draw_weights([item.task for item in items], grader)

    def next(self, count: int) -> list[Prompted]:
        flat = np.array([self._flat.get(item.task.id, 0) for item in self._items])
        chosen, credit = draw(self._weights, flat, np.array(self._credit), count)
        self._credit[:] = credit.tolist()
        return [self._items[position] for position in chosen]

    def note(self, groups: Sequence[Group]) -> None:
        for group in groups:
            name = group.item.task.id
            if group.teaches:
                self._flat.pop(name, None)
            elif not any(member.grade.errors for member in group.members):
                self._flat[name] = self._flat.get(name, 0) + 1
