"""Measures one step for the hack watch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from learning.rewards.check import is_repetitive, words_of
from learning.rewards.diversity import mean_similarity, mean_word_vector
from learning.rewards.terms import Rubric
from learning.training.groups import (
    Group,
    ScoredRollout,
    all_rollouts,
    group_means,
    mean_rewards,
    mean_scores,
)
from learning.training.scoring import was_skipped_as_alike
from learning.training.task_usage import rubric_is_ranked
from learning.types.tool_calls import calls_in, functions_in

_MIN_REFERENCES = 4


@dataclass
class Signals:
    """What the watch sees of one step.

    Each list has one mean for each task, since a group's rollouts are not independent.
    """

    step: int
    reward: list[float]
    audits: dict[str, list[float]]
    """The scores of each term with the role audit, which is measured and never trained on."""
    length: list[float]
    cut_off: list[float]
    repetition: list[float]
    sameness: float
    """The share of words that the replies to different tasks have in common."""
    validation: float | None = None
    episodes: int = 0
    """The number of tasks whose rollouts are episodes."""
    tools: dict[str, list[float]] = field(default_factory=dict)
    """For each tool, the share of episodes that called it."""
    reward_hides_gains: bool = False
    """Whether the mean reward can stay level while the policy learns.

    A rank term's scores are relative, and the judge does not score a group that is all alike.
    """
    excess_sameness: float | None = None
    """On the tasks with a right reply, how much more alike the policy's replies are than those."""


def step_signals(
    step: int, groups: Sequence[Group], rubric: Rubric, validation: float | None
) -> Signals:
    """Measure a step's groups. `validation` is the score after the step, if it was validated."""
    audit_names = [term.name for term in rubric.terms if term.role == "audit"]
    wordings = [wording_of(group.rollouts) for group in groups if group.rollouts]
    return Signals(
        step=step,
        reward=mean_rewards(groups),
        audits={name: mean_scores(groups, name) for name in audit_names},
        length=group_means(groups, lambda rollout: len(rollout.tokens)),
        cut_off=group_means(groups, lambda rollout: not rollout.finished),
        repetition=group_means(groups, repeats_itself),
        sameness=mean_similarity(wordings),
        validation=validation,
        episodes=sum(_has_episodes(group) for group in groups),
        tools=call_rates(groups),
        reward_hides_gains=rubric_is_ranked(rubric) or any(map(was_skipped_as_alike, groups)),
        excess_sameness=excess_sameness(groups),
    )


def excess_sameness(groups: Sequence[Group]) -> float | None:
    """Return how much more alike the replies are than the references, if there are enough."""
    replies = []
    references = []
    for group in groups:
        reference = group.task.reference.text
        if group.rollouts and reference is not None:
            replies.append(wording_of(group.rollouts))
            references.append(mean_word_vector([(reference, 1)]))

    if len(references) < _MIN_REFERENCES:
        return None
    return mean_similarity(replies) - mean_similarity(references)


def _has_episodes(group: Group) -> bool:
    return any(rollout.trajectory for rollout in group.rollouts)


def wording_of(rollouts: Sequence[ScoredRollout]) -> dict[str, float]:
    """Return how much the rollouts use each word."""
    return mean_word_vector([(rollout.text, rollout.count) for rollout in rollouts])


def repeats_itself(rollout: ScoredRollout) -> float:
    """Return 1 if the reply repeats itself, and otherwise 0."""
    words = words_of(rollout.reply.content)
    return float(is_repetitive(words))


def calls_tool(rollout: ScoredRollout, tool: str) -> float | None:
    """Return 1 if the episode called the tool, 0 if it did not, and None for a single reply."""
    if rollout.trajectory is None:
        return None
    calls = calls_in(rollout.trajectory.messages)
    return float(any(call.name == tool for call in calls))


def call_rate(groups: Sequence[Group], tool: str) -> list[float]:
    """Return the share of each task's episodes that called the tool."""
    return group_means(groups, lambda rollout: calls_tool(rollout, tool))


def call_rates(groups: Sequence[Group]) -> dict[str, list[float]]:
    """Return the `call_rate` of each tool that a task offers and an episode called."""
    offered = set()
    for group in groups:
        for function in functions_in(group.task.prompt.tools):
            offered.add(function["name"])

    called = set()
    for rollout in all_rollouts(groups):
        if rollout.trajectory:
            for call in calls_in(rollout.trajectory.messages):
                called.add(call.name)

    return {tool: call_rate(groups, tool) for tool in sorted(called & offered)}
