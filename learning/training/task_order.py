"""The order in which tasks are drawn. A task comes up in proportion to its weight."""

from collections.abc import Callable, Sequence

import numpy as np

from learning.rewards.grader import Grader
from learning.training.groups import Group
from learning.types import Answer, Task

_FAILURE_BOOST = 3.0
_FAILED_CONVERSATION_SHARE = 1 / 3
"""The share of the boost for each turn of a failed conversation, since any may be the wrong one."""
_EMPHASIS = 3.0
_MAX_HALVINGS = 3
_MAX_MEASURED = 4000
_MIN_UNCERTAINTY = 1 / 16


def _is_known_mistake(task: Task) -> bool:
    """Say whether a label or a model names this very turn as wrong."""
    reference = task.reference
    is_flagged_bad = reference.reply is None and bool(reference.bad_replies)
    return is_flagged_bad or reference.corrected or reference.proposed_as_first_mistake


def failure_weights(tasks: Sequence[Task], grader: Grader) -> np.ndarray:
    """Return a weight for each task, which is higher where production probably got it wrong.

    It is higher again for the tasks of a problem that is being fixed.
    """
    failure_chances = np.zeros(len(tasks))
    unlabelled = []
    for position, task in enumerate(tasks):
        # A flagged conversation already gives two episodes. With a boost, most episodes would be
        # failures, and among those it pays to give up.
        if task.episode:
            continue
        if _is_known_mistake(task):
            failure_chances[position] = 1
        elif task.reference.failed:
            failure_chances[position] = _FAILED_CONVERSATION_SHARE
        elif task.reference.reply is None and not task.prompt.tools:
            unlabelled.append(position)

    if grader.reward_model and unlabelled:
        # The learned term predicts for the latest unlabelled tasks. Older ones take their mean.
        measured = unlabelled[-_MAX_MEASURED:]
        measured_tasks = [tasks[position] for position in measured]
        answers = [Answer(task, task.recorded_reply) for task in measured_tasks]
        pass_chances = grader.reward_model(answers)
        predicted = [0 if chance is None else 1 - chance for chance in pass_chances]
        failure_chances[unlabelled] = np.mean(predicted)
        failure_chances[measured] = predicted

    emphasis = np.where([task.emphasised for task in tasks], _EMPHASIS, 1)
    return np.asarray(emphasis * (1 + _FAILURE_BOOST * failure_chances))


def uncertainty_weights(
    tasks: Sequence[Task], draws: int, likelihoods: Callable[[Sequence[Task]], list[float]]
) -> np.ndarray:
    """Return a weight for each task, which is lower at an agent's turn where the policy is sure.

    `likelihoods` gives the chance p that the policy takes a task's right action, or else its
    recorded one. A group's samples then differ in proportion to p (1 - p). Twice as many tasks are
    measured as the run has `draws`. A turn that is known to have gone wrong keeps its full weight.
    """
    agent_turns = [
        position
        for position, task in enumerate(tasks)
        if task.prompt.tools and not (task.episode or _is_known_mistake(task))
    ]
    labelled_last = sorted(agent_turns, key=lambda position: bool(tasks[position].reference.reply))
    max_measured = min(2 * draws, _MAX_MEASURED)
    measured = labelled_last[-max_measured:]

    weights = np.ones(len(tasks))
    if measured:
        measured_tasks = [tasks[position] for position in measured]
        chances = np.array(likelihoods(measured_tasks))
        # The factor makes it 1 at even chances.
        uncertainty = 4 * chances * (1 - chances)
        # A turn that was not measured gets the lowest weight.
        weights[agent_turns] = _MIN_UNCERTAINTY
        weights[measured] = np.maximum(uncertainty, _MIN_UNCERTAINTY)
    return weights


def draw(
    weights: np.ndarray, no_spread_streaks: np.ndarray, progress: np.ndarray, count: int
) -> tuple[list[int], np.ndarray]:
    """Return the positions of the `count` tasks that are due soonest, and the new `progress`.

    Each array has one entry for each task. A task's progress grows at the speed of its weight. It
    is due at 1, and a draw takes 1 away, so its repeats are spread evenly. Its speed
    halves with each consecutive group that had no spread.
    """
    halvings = np.minimum(no_spread_streaks, _MAX_HALVINGS)
    speeds = weights / 2**halvings
    time_until_due = (1 - progress) / speeds
    chosen = np.argsort(time_until_due, kind="stable")[:count]

    time_passed = max(0.0, time_until_due[chosen[-1]])
    progress = progress + speeds * time_passed
    progress[chosen] = np.minimum(progress[chosen] - 1, 1)
    return chosen.tolist(), progress


class TaskOrder:
    """Draws each step's tasks.

    It changes `no_spread_streaks` and `progress` in place, since the checkpoint holds them. The
    first says, by a task's id, how many of its latest groups in a row had no spread.
    """

    def __init__(
        self,
        tasks: Sequence[Task],
        weights: np.ndarray,
        no_spread_streaks: dict[str, int],
        progress: list[float],
    ) -> None:
        self._tasks = tasks
        self._weights = weights
        self._streaks = no_spread_streaks
        self._progress = progress

    def next_tasks(self, count: int) -> list[Task]:
        """Draw `count` different tasks, or all of them if there are fewer."""
        streaks = np.array([self._streaks.get(task.id, 0) for task in self._tasks])
        chosen, progress = draw(self._weights, streaks, np.array(self._progress), count)
        self._progress[:] = progress.tolist()
        return [self._tasks[position] for position in chosen]

    def note_spread(self, groups: Sequence[Group]) -> None:
        """End the streak of each task whose group gave a gradient, and lengthen the others'."""
        for group in groups:
            task_id = group.task.id
            if group.has_advantages:
                self._streaks.pop(task_id, None)
            elif not any(rollout.grade.errors for rollout in group.rollouts):
                self._streaks[task_id] = self._streaks.get(task_id, 0) + 1
