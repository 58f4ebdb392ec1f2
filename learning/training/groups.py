"""A group is one task's rollouts, with their grades and advantages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from learning.environments.episode import EnvironmentFailure, Turn
from learning.rewards.grader import Grade
from learning.rewards.truncation import transcript
from learning.types import Reply, Rollout, Task, Trajectory

_TOOL_RESULT_CHARACTERS = 400


@dataclass(frozen=True)
class TokenisedTask:
    """A task with the token ids of its prompt."""

    task: Task
    tokens: tuple[int, ...]


@dataclass
class ScoredRollout:
    """A distinct reply or episode with its grade.

    For an episode, `rollout` holds the sampled tokens of all its turns, and `reply` is the last.
    """

    rollout: Rollout
    reply: Reply
    grade: Grade
    advantage: float | None = None
    """None where it is not trained on."""
    trajectory: Trajectory | None = None
    """None unless it is an episode."""
    turns: tuple[Turn, ...] = ()
    """Each turn's prompt and sampled tokens. A single reply has one turn."""
    breaks_schema: bool = False
    """Whether it is not the JSON that its request asks for, which production would enforce."""

    @property
    def count(self) -> int:
        """Return the number of equal samples that it stands for."""
        return self.rollout.count

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.rollout.tokens

    @property
    def finished(self) -> bool:
        return self.rollout.finished

    @property
    def text(self) -> str:
        return self.reply.text

    @property
    def display_text(self) -> str:
        """Return an episode's transcript, or a single reply's text."""
        if self.trajectory:
            return transcript(self.trajectory, _TOOL_RESULT_CHARACTERS)
        return self.text


@dataclass(frozen=True)
class Group:
    """The scored rollouts of one task, which GRPO compares with each other."""

    tokenised_task: TokenisedTask
    rollouts: list[ScoredRollout]
    dropped: list[EnvironmentFailure] = field(default_factory=list)
    """One for each episode that the environment failed."""

    @property
    def task(self) -> Task:
        return self.tokenised_task.task

    @property
    def has_advantages(self) -> bool:
        """Say whether the group gives a gradient. It does not if its rewards hardly differ."""
        return any(rollout.advantage is not None for rollout in self.rollouts)


def all_rollouts(groups: Sequence[Group]) -> list[ScoredRollout]:
    """Return the rollouts of all the groups, in order."""
    return [rollout for group in groups for rollout in group.rollouts]


def all_dropped(groups: Sequence[Group]) -> list[EnvironmentFailure]:
    """Return the failures of all the groups' dropped episodes, in order."""
    return [failure for group in groups for failure in group.dropped]


def group_means(
    groups: Sequence[Group], measure: Callable[[ScoredRollout], float | None]
) -> list[float]:
    """Return each group's mean of `measure` over its samples.

    A rollout that measures None is left out, and so is a group that has no other.
    """
    means = []
    for group in groups:
        values = []
        counts = []
        for rollout in group.rollouts:
            value = measure(rollout)
            if value is not None:
                values.append(value)
                counts.append(rollout.count)
        if values:
            means.append(fmean(values, weights=counts))
    return means


def mean_rewards(groups: Sequence[Group]) -> list[float]:
    """Return the mean reward of each group that has one."""
    return group_means(groups, lambda rollout: rollout.grade.reward)


def mean_scores(groups: Sequence[Group], term_name: str) -> list[float]:
    """Return the mean score from one term of each group that it scored."""
    return group_means(groups, lambda rollout: rollout.grade.scores[term_name].value)
