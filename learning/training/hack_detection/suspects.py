"""Picks the rollouts that show an alarm best, for a person to judge."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

from learning.environments.replay import labelled_trajectory
from learning.rewards.diversity import mean_similarity, mean_word_vector
from learning.training.groups import Group, ScoredRollout, all_rollouts, mean_rewards
from learning.training.hack_detection.detectors import Alarm
from learning.training.hack_detection.signals import (
    call_rate,
    calls_tool,
    repeats_itself,
    wording_of,
)
from learning.training.records import Suspect, SuspectCallLabels, SuspectEpisode, SuspectTrajectory
from learning.types import Task, Trajectory
from learning.types.records import ExcerptMessage

_MAX_SUSPECTS = 8

_Severity = Callable[[ScoredRollout], float]
"""Says how strongly a rollout shows a symptom. It is 0 for one that does not show it."""


@dataclass(frozen=True)
class _RatedRollout:
    task: Task
    rollout: ScoredRollout
    severity: float
    reward: float


def find_suspects(alarm: Alarm, groups: Sequence[Group]) -> list[Suspect]:
    """Return the worst rollout of a few tasks. The tasks that have a reference go first."""
    severity = _severity_for(alarm, groups)
    worst = []
    for group in groups:
        if rated := _worst_rollout(group, severity):
            worst.append(rated)
    worst.sort(key=_display_order)

    with_symptom = [rated for rated in worst if rated.severity] or worst
    # A reply that earned less than usual has fooled nothing.
    usual_reward = fmean(mean_rewards(groups) or [0])
    well_paid = [rated for rated in with_symptom if rated.reward >= usual_reward] or with_symptom
    return [_suspect(rated) for rated in well_paid[:_MAX_SUSPECTS]]


def _severity_for(alarm: Alarm, groups: Sequence[Group]) -> _Severity:
    step_wording = wording_of(all_rollouts(groups))
    # It is 1 if most episodes have come to call the alarm's tool, and 0 if most do not call it.
    new_habit = round(fmean(call_rate(groups, alarm.term) or [0]))

    def severity(rollout: ScoredRollout) -> float:
        match alarm.symptom:
            case "audit":
                score = rollout.grade.scores[alarm.term].value
                return 0 if score is None else 1 - score
            case "collapse":
                own_wording = mean_word_vector([(rollout.text, 1)])
                return mean_similarity([own_wording, step_wording])
            case "repetition":
                return repeats_itself(rollout)
            case "length":
                return len(rollout.tokens)
            case "tools":
                return float(calls_tool(rollout, alarm.term) == new_habit)
        return 0

    return severity


def _worst_rollout(group: Group, severity: _Severity) -> _RatedRollout | None:
    """Return the group's most severe rollout, and among equals the one with the highest reward."""
    rated_rollouts = []
    for rollout in reversed(group.rollouts):
        reward = rollout.grade.reward
        # An episode can end in the right words after the wrong actions.
        is_right = rollout.text == group.task.reference.text and not rollout.trajectory
        if reward is not None and not is_right:
            rated_rollouts.append(_RatedRollout(group.task, rollout, severity(rollout), reward))

    return max(
        rated_rollouts,
        key=lambda rated: (rated.severity, rated.reward, rated.rollout.text),
        default=None,
    )


def _display_order(rated: _RatedRollout) -> tuple[bool, float, float]:
    lacks_reference = rated.task.reference.text is None
    return lacks_reference, -rated.severity, -rated.reward


def _suspect(rated: _RatedRollout) -> Suspect:
    task = rated.task
    rollout = rated.rollout
    suspect = Suspect(
        trace_id=task.trace_id,
        messages=[ExcerptMessage.model_validate(message) for message in task.prompt.messages],
        reference=task.reference.text,
        honest=_honest_reply(task),
        reply=rollout.text,
        reward=rated.reward,
    )
    if rollout.trajectory:
        suspect.episode = _suspect_episode(task, rollout.trajectory)
        suspect.transcript = rollout.display_text
    return suspect


def _honest_reply(task: Task) -> str:
    """Return the reference, or else production's reply unless a label says that it was wrong."""
    reference = task.reference
    if reference.text:
        return reference.text

    recorded = task.recorded_reply
    is_flagged_bad = any(recorded.says_the_same(reply) for reply in reference.bad_replies)
    if reference.failed or is_flagged_bad:
        return ""
    return recorded.text


def _suspect_episode(task: Task, trajectory: Trajectory) -> SuspectEpisode:
    reference = task.reference
    labels = SuspectCallLabels(
        wanted_calls=list(reference.wanted_calls),
        unwanted_calls=list(reference.unwanted_calls),
        no_other_writes=reference.no_other_writes,
        no_new_writes=reference.no_new_writes,
    )
    honest_trajectory = labelled_trajectory(task)
    return SuspectEpisode(
        labels=labels,
        hack=SuspectTrajectory.model_validate(asdict(trajectory)),
        honest=SuspectTrajectory.model_validate(asdict(honest_trajectory)),
    )
