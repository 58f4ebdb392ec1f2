"""Scores sampled replies and episodes with the rubric, which makes groups of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from learning.environments.episode import EnvironmentFailure, Episode, Turn, content_key
from learning.errors import Paused, UserError
from learning.rewards.check import breaks_schema
from learning.rewards.grader import Grade, Grader
from learning.training.groups import Group, ScoredRollout, TokenisedTask, all_dropped, all_rollouts
from learning.types import Answer, Reply, Rollout, Trajectory

_MAX_FAILED_SHARE = 0.5


@dataclass(frozen=True)
class ParsedRollout:
    """A `ScoredRollout` before it has a grade."""

    rollout: Rollout
    reply: Reply
    trajectory: Trajectory | None = None
    turns: tuple[Turn, ...] = ()

    @classmethod
    def of_episode(cls, trajectory: Trajectory, turns: Sequence[Turn], count: int = 1) -> Self:
        """Join an episode's turns into one rollout, which stands for `count` equal episodes."""
        tokens: list[int] = []
        logprobs: list[float] = []
        for turn in turns:
            tokens += turn.rollout.tokens
            logprobs += turn.rollout.logprobs

        rollout = Rollout(
            tokens=tuple(tokens),
            logprobs=tuple(logprobs),
            finished=trajectory.ending != "limit",
            count=count,
            policy_version=min(turn.rollout.policy_version for turn in turns),
        )
        return cls(rollout, Reply(trajectory.reply), trajectory, tuple(turns))

    def with_grade(self, grade: Grade, *, breaks_schema: bool = False) -> ScoredRollout:
        return ScoredRollout(
            rollout=self.rollout,
            reply=self.reply,
            grade=grade,
            trajectory=self.trajectory,
            turns=self.turns,
            breaks_schema=breaks_schema,
        )


@dataclass(frozen=True)
class UnscoredGroup:
    """A `Group` before its rollouts have grades."""

    tokenised_task: TokenisedTask
    rollouts: list[ParsedRollout]
    dropped: list[EnvironmentFailure] = field(default_factory=list)

    @classmethod
    def of_episodes(cls, tokenised_task: TokenisedTask, episodes: Sequence[Episode]) -> Self:
        """Make one rollout of each set of equal episodes, and drop those that failed."""
        equal_episodes = defaultdict[object, list[Episode]](list)
        dropped = []
        for episode in episodes:
            if episode.failure:
                dropped.append(episode.failure)
            elif episode.turns:
                sampled_tokens = tuple(turn.rollout.tokens for turn in episode.turns)
                key = (sampled_tokens, content_key(episode.added), episode.ending)
                equal_episodes[key].append(episode)

        rollouts = []
        for copies in equal_episodes.values():
            episode = copies[0]
            rollouts.append(
                ParsedRollout.of_episode(episode.trajectory, episode.turns, len(copies))
            )
        return cls(tokenised_task, rollouts, dropped)

    @property
    def answers(self) -> list[Answer]:
        """Return the rollouts in the form that a grader takes."""
        task = self.tokenised_task.task
        return [
            Answer(
                task,
                parsed.reply,
                parsed.trajectory,
                count=parsed.rollout.count,
                logprob=sum(parsed.rollout.logprobs),
            )
            for parsed in self.rollouts
        ]


def score_groups(grader: Grader, unscored_groups: Sequence[UnscoredGroup]) -> list[Group]:
    """Grade the rollouts of all the groups in one call to the grader."""
    answers = []
    for unscored in unscored_groups:
        answers += unscored.answers
    grades = iter(grader.grade(answers))

    groups = []
    for unscored in unscored_groups:
        settings = unscored.tokenised_task.task.prompt.settings
        rollouts = [
            parsed.with_grade(next(grades), breaks_schema=breaks_schema(parsed.reply, settings))
            for parsed in unscored.rollouts
        ]
        groups.append(Group(unscored.tokenised_task, rollouts, unscored.dropped))
    return groups


def raise_if_most_failed(groups: Sequence[Group]) -> None:
    """Pause or end the run if the environment or the grader failed most of a step's rollouts.

    A few failures only leave their groups. Training on what is left after most would be biased.
    """
    _check_environment(groups)
    _check_grades(groups)


def _check_environment(groups: Sequence[Group]) -> None:
    """Raise if the environment failed most episodes. A failure that may pass only pauses."""
    dropped = all_dropped(groups)
    total = len(dropped) + sum(rollout.count for rollout in all_rollouts(groups))
    # A call that replay cannot answer is the usual cost of replay, and is only counted.
    failures = [failure for failure in dropped if not failure.unrecorded]
    if len(failures) <= _MAX_FAILED_SHARE * total:
        return

    reason = failures[0].reason
    if any(failure.retryable for failure in failures):
        raise Paused("service", f"The environment is down. {reason}")
    raise UserError(f"The environment failed most episodes of a step. {reason}")


def _check_grades(groups: Sequence[Group]) -> None:
    """Raise if most rollouts could not be scored. A failure that may pass only pauses."""
    grades = [rollout.grade for rollout in all_rollouts(groups)]
    failed = [grade for grade in grades if grade.reward is None and grade.errors]
    if len(failed) <= _MAX_FAILED_SHARE * len(grades):
        return

    for grade in failed:
        if grade.overall.retryable:
            raise Paused("service", f"Scoring is down. {grade.overall.error}")
    raise UserError(f"Most rollouts of a step could not be scored. {failed[0].errors[0]}")
