"""What a step reports."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from learning.errors import Paused, UserError
from learning.training.groups import Group
from learning.training.hack_detection.signals import call_rates, means

_MOST_FAILURES = 0.5


def check_scoring(groups: Sequence[Group]) -> None:
    """A few failures only leave their groups. Training on what is left of most would be biased."""
    rollouts = [member for group in groups for member in group.rollouts]
    # What replay cannot answer is the usual cost of replay, and is only counted.
    broken = [it for group in groups for it in group.dropped if not it.unrecorded]
    total = sum(rollout.rollout.count for rollout in rollouts) + sum(
        len(group.dropped) for group in groups
    )
    if len(broken) > _MOST_FAILURES * total:
        if any(it.retryable for it in broken):
            raise Paused("service", f"The environment is down. {broken[0].reason}")
        raise UserError(f"The environment failed most episodes of a step. {broken[0].reason}")
    failed = [
        rollout.grade
        for rollout in rollouts
        if rollout.grade.reward is None and rollout.grade.errors
    ]
    if len(failed) > _MOST_FAILURES * len(rollouts):
        if passing := next((it.overall.error for it in failed if it.overall.retryable), ""):
            raise Paused("service", f"Scoring is down. {passing}")
        raise UserError(f"Most rollouts of a step could not be scored. {failed[0].errors[0]}")


def step_metrics(groups: Sequence[Group]) -> dict[str, Any]:
    rollouts = [member for group in groups for member in group.rollouts]
    failed = [member for member in rollouts if member.grade.errors]
    tokens = sum(rollout.rollout.count * len(rollout.rollout.tokens) for rollout in rollouts)

    def mean_score(name: str) -> list[float]:
        return means(groups, lambda member: member.grade.scores[name].value)

    rewards = means(groups, lambda member: member.grade.reward)
    names = rollouts[0].grade.scores if rollouts else {}
    return _of_episodes(groups) | {
        "reward": fmean(rewards) if rewards else None,
        "terms": {name: fmean(it) for name in names if (it := mean_score(name))},
        "groups": len(groups),
        "skipped_groups": sum(not group.teaches for group in groups),
        "errors": sum(member.rollout.count for member in failed),
        "last_error": failed[-1].grade.errors[0] if failed else "",
        "length": tokens / max(sum(member.rollout.count for member in rollouts), 1),
        # At temperature 1, a sampled token's surprise estimates the entropy without bias.
        "entropy": -sum(
            rollout.rollout.count * sum(rollout.rollout.logprobs) for rollout in rollouts
        )
        / max(tokens, 1),
        "tokens": sum(len(member.rollout.tokens) for member in rollouts),
    }


def _of_episodes(groups: Sequence[Group]) -> dict[str, Any]:
    played = [
        (rollout.played, rollout.rollout.count)
        for own in groups
        for rollout in own.rollouts
        if rollout.played
    ]
    dropped = [it for group in groups for it in group.dropped]
    if not (played or dropped):
        return {}
    turns = means(groups, lambda member: member.played.turns if member.played else None)
    return {
        "episodes": sum(count for _, count in played) + len(dropped),
        "dropped": len(dropped),
        "drop_reason": dropped[-1].reason if dropped else "",
        "unrecorded_writes": sum(count for it, count in played if it.ending == "unrecorded"),
        "malformed": sum(count for it, count in played if it.malformed),
        "turns": fmean(turns) if turns else None,
        "tools": {name: fmean(rates) for name, rates in call_rates(groups).items()},
    }
