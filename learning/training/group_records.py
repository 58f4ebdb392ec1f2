"""Turns a group into the record that a run's pages and the API show."""

from learning.training.groups import Group, ScoredRollout
from learning.training.records import GroupRecord, RolloutRecord, RolloutTermScore

_MAX_ROLLOUTS = 64
_QUESTION_CHARACTERS = 600
_REASONING_CHARACTERS = 2000
# With this, rollouts that have no advantage are still ordered by their counts.
_LEAST_ADVANTAGE = 1e-6


def group_record(group: Group) -> GroupRecord:
    """Return the group's record, with the highest advantage first.

    Of a very large group, it holds the rollouts that weigh most in the update.
    """
    rollouts = sorted(group.rollouts, key=_weight_in_update, reverse=True)[:_MAX_ROLLOUTS]
    rollouts.sort(key=lambda rollout: rollout.advantage or 0, reverse=True)

    task = group.task
    return GroupRecord(
        trace_id=task.trace_id,
        question=task.prompt.query[-_QUESTION_CHARACTERS:],
        reference=task.reference.text,
        distinct=len(group.rollouts),
        has_advantages=group.has_advantages,
        synthetic=task.synthetic,
        dropped=len(group.dropped),
        rollouts=[_rollout_record(rollout) for rollout in rollouts],
    )


def _weight_in_update(rollout: ScoredRollout) -> float:
    size = abs(rollout.advantage or 0)
    return rollout.count * (size + _LEAST_ADVANTAGE)


def _rollout_record(scored: ScoredRollout) -> RolloutRecord:
    scores = [
        RolloutTermScore(
            term=name,
            value=score.value,
            reason=score.reason,
            error=score.error,
            retryable=score.retryable,
        )
        for name, score in scored.grade.scores.items()
    ]
    return RolloutRecord(
        text=scored.display_text,
        reasoning=scored.reply.reasoning[:_REASONING_CHARACTERS],
        count=scored.count,
        finished=scored.finished,
        version=scored.rollout.policy_version,
        reward=scored.grade.reward,
        vetoed=scored.grade.vetoed,
        advantage=scored.advantage,
        scores=scores,
    )
