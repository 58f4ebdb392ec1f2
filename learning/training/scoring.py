"""Scores sampled replies and episodes with the rubric, which makes groups of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from learning.environments.episode import EnvironmentFailure, Episode, Turn, content_key
from learning.errors import Paused, UserError
from learning.rewards.check import breaks_schema
from learning.rewards.grader import Grade, Grader
from learning.rewards.group_judging import SKIPPED_AS_ALIKE, AnswerGroup, are_alike, judge_groups
from learning.rewards.terms import JudgeTerm, Rubric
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

    @property
    def answer_group(self) -> AnswerGroup:
        """Return the rollouts in the form that a judge takes."""
        answers = self.answers
        # Validation samples each task once, and training at least twice.
        samples = len(self.dropped) + sum(answer.count for answer in answers)
        # A reply that was cut off ranks below a finished one, for which both need a reward.
        endings = {parsed.rollout.finished for parsed in self.rollouts}
        return AnswerGroup(
            self.tokenised_task.task,
            answers,
            is_for_training=samples > 1,
            is_alike=len(endings) <= 1 and are_alike(answers),
        )


def score_groups(grader: Grader, unscored_groups: Sequence[UnscoredGroup]) -> list[Group]:
    """Grade the rollouts of all the groups together, with as few calls to a judge as will do."""
    grades = iter(_grade(grader, [unscored.answer_group for unscored in unscored_groups]))

    groups = []
    for unscored in unscored_groups:
        settings = unscored.tokenised_task.task.prompt.settings
        rollouts = [
            parsed.with_grade(next(grades), breaks_schema=breaks_schema(parsed.reply, settings))
            for parsed in unscored.rollouts
        ]
        group = Group(unscored.tokenised_task, rollouts, unscored.dropped)
        _drop_partial_rewards(group, grader.rubric)
        groups.append(group)
    return groups


def _grade(grader: Grader, groups: Sequence[AnswerGroup]) -> list[Grade]:
    judged_scores = None
    if grader.judge:
        judged_scores = judge_groups(grader.judge, grader.rubric, groups)
    if grader.meaning_judge and any(group.is_for_training for group in groups):
        meaning_judge = replace(grader.meaning_judge, compares_groups=True)
        grader = replace(grader, meaning_judge=meaning_judge)

    answers = [answer for group in groups for answer in group.answers]
    return grader.grade(answers, scored=judged_scores)


def was_skipped_as_alike(group: Group) -> bool:
    """Say whether the judge was not asked to reward the group, since its replies are all alike."""
    return any(SKIPPED_AS_ALIKE in rollout.grade.scores.values() for rollout in group.rollouts)


def _drop_partial_rewards(group: Group, rubric: Rubric) -> None:
    """Leave a skipped group without a reward, if a judge term would have been part of it.

    Otherwise a step's mean reward would rise whenever replies grew alike and so escaped a penalty.
    The rewards stay where the other terms tell the replies apart, since those give a gradient.
    """
    lacks_a_part = was_skipped_as_alike(group) and any(
        isinstance(term, JudgeTerm) and term.role in ("reward", "penalty") for term in rubric.terms
    )
    outcomes = {(rollout.grade.reward, rollout.grade.vetoed) for rollout in group.rollouts}
    if lacks_a_part and len(outcomes) == 1:
        for rollout in group.rollouts:
            rollout.grade = replace(rollout.grade, reward=None)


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
    failed = [grade for grade in grades if _has_failed(grade)]

    # Groups that the judge was not asked about must not hide that it is down.
    asked = [group for group in groups if not was_skipped_as_alike(group)]
    if len(failed) > _MAX_FAILED_SHARE * len(all_rollouts(asked)):
        for grade in failed:
            if grade.overall.retryable:
                raise Paused("service", f"Scoring is down. {grade.overall.error}")

    if len(failed) > _MAX_FAILED_SHARE * len(grades):
        raise UserError(f"Most rollouts of a step could not be scored. {failed[0].overall.error}")


def _has_failed(grade: Grade) -> bool:
    """Say whether an error left the rollout without a reward. An audit term's never does."""
    return grade.reward is None and bool(grade.overall.error)
