"""What a step reports."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from learning.errors import Paused, UserError
from learning.training.groups import Group
from learning.watch.signals import means

_MOST_FAILURES = 0.5


def check_scoring(groups: Sequence[Group]) -> None:
    """A few failures only leave their groups. Training on what is left of most would be biased."""
    members = [member for group in groups for member in group.members]
    failed = [it.grade for it in members if it.grade.reward is None and it.grade.errors]
    if len(failed) > _MOST_FAILURES * len(members):
        if passing := next((it.overall.error for it in failed if it.overall.may_pass), ""):
            raise Paused("service", f"Scoring is down. {passing}")
        raise UserError(f"Most rollouts of a step could not be scored. {failed[0].errors[0]}")


def figures_of(groups: Sequence[Group]) -> dict[str, Any]:
    members = [member for group in groups for member in group.members]
    failed = [member for member in members if member.grade.errors]
    tokens = sum(it.rollout.count * len(it.rollout.tokens) for it in members)

    def mean_score(name: str) -> list[float]:
        return means(groups, lambda member: member.grade.scores[name].value)

    rewards = means(groups, lambda member: member.grade.reward)
    return {
        "reward": fmean(rewards) if rewards else None,
        "terms": {name: fmean(it) for name in members[0].grade.scores if (it := mean_score(name))},
        "groups": len(groups),
        "skipped_groups": sum(not group.teaches for group in groups),
        "errors": sum(member.rollout.count for member in failed),
        "last_error": failed[-1].grade.errors[0] if failed else "",
        "length": tokens / sum(member.rollout.count for member in members),
        # At temperature 1, a sampled token's surprise estimates the entropy without bias.
        "entropy": -sum(it.rollout.count * sum(it.rollout.logprobs) for it in members) / tokens,
        "tokens": sum(len(member.rollout.tokens) for member in members),
    }
