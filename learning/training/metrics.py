"""Measures a GRPO step's groups."""

from collections.abc import Sequence
from statistics import fmean

from learning.training.groups import (
    Group,
    ScoredRollout,
    all_dropped,
    all_rollouts,
    group_means,
    mean_rewards,
    mean_scores,
)
from learning.training.hack_detection.signals import call_rates
from learning.training.records import StepMetrics


def step_metrics(groups: Sequence[Group]) -> StepMetrics:
    """Return the metrics of groups that have their advantages. The loop adds timings to them."""
    rollouts = all_rollouts(groups)
    failed = [rollout for rollout in rollouts if rollout.grade.errors]
    samples = _count_samples(rollouts)
    sampled_tokens = sum(rollout.count * len(rollout.tokens) for rollout in rollouts)
    # At temperature 1, a sampled token's surprise estimates the entropy without bias.
    surprise = -sum(scored.count * sum(scored.rollout.logprobs) for scored in rollouts)

    metrics = StepMetrics(
        reward=_mean_or_none(mean_rewards(groups)),
        terms=_term_means(groups),
        groups=len(groups),
        skipped_groups=sum(not group.has_advantages for group in groups),
        errors=_count_samples(failed),
        last_error=failed[-1].grade.errors[0] if failed else "",
        length=sampled_tokens / max(samples, 1),
        entropy=surprise / max(sampled_tokens, 1),
        tokens=sum(len(rollout.tokens) for rollout in rollouts),
    )
    _add_episode_metrics(metrics, groups)
    return metrics


def _count_samples(rollouts: Sequence[ScoredRollout]) -> int:
    """Count the samples that these distinct rollouts stand for."""
    return sum(rollout.count for rollout in rollouts)


def _mean_or_none(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _term_means(groups: Sequence[Group]) -> dict[str, float | None]:
    """Return the mean score from each term that scored anything."""
    rollouts = all_rollouts(groups)
    if not rollouts:
        return {}

    means: dict[str, float | None] = {}
    for name in rollouts[0].grade.scores:
        if scores := mean_scores(groups, name):
            means[name] = fmean(scores)
    return means


def _add_episode_metrics(metrics: StepMetrics, groups: Sequence[Group]) -> None:
    """Fill in the metrics of episodes, unless the step had only single replies."""
    episodes = 0
    unrecorded_writes = 0
    malformed = 0
    for rollout in all_rollouts(groups):
        if rollout.trajectory is None:
            continue
        episodes += rollout.count
        if rollout.trajectory.ending == "unrecorded":
            unrecorded_writes += rollout.count
        if rollout.trajectory.malformed:
            malformed += rollout.count

    dropped = all_dropped(groups)
    if not episodes and not dropped:
        return

    metrics.episodes = episodes + len(dropped)
    metrics.dropped = len(dropped)
    metrics.drop_reason = dropped[-1].reason if dropped else ""
    metrics.unrecorded_writes = unrecorded_writes
    metrics.malformed = malformed
    metrics.turns = _mean_or_none(group_means(groups, _count_turns))
    metrics.tools = {name: fmean(rates) for name, rates in call_rates(groups).items()}


def _count_turns(rollout: ScoredRollout) -> int | None:
    return rollout.trajectory.turns if rollout.trajectory else None
