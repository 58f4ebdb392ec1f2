"""What the watch sees of one step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

from learning.rewards.check import repeats, words_of
from learning.rewards.diversity import sameness, wording
from learning.rewards.terms import Rubric
from learning.training.groups import Group, ScoredRollout
from learning.types.tool_calls import calls_in, functions_in


@dataclass
class Signals:
    """Each list has one mean for each task, since a group's rollouts are not independent."""

    step: int
    reward: list[float]
    audits: dict[str, list[float]]
    length: list[float]
    cut_off: list[float]
    repetition: list[float]
    sameness: float
    validation: float | None = None
    episodes: int = 0
    """The tasks that were played as episodes."""
    tools: dict[str, list[float]] = field(default_factory=dict)


def repeats_itself(member: ScoredRollout) -> float:
    return float(repeats(words_of(member.reply.content)))


def means(groups: Sequence[Group], value: Callable[[ScoredRollout], float | None]) -> list[float]:
    found = []
    for group in groups:
        known = [
            (it, member.rollout.count)
            for member in group.rollouts
            if (it := value(member)) is not None
        ]
        if known:
            found.append(fmean([it for it, _ in known], [count for _, count in known]))
    return found


def calls(tool: str, member: ScoredRollout) -> float | None:
    if member.played is None:
        return None
    return float(any(call.name == tool for call in calls_in(member.played.messages)))


def call_rates(groups: Sequence[Group]) -> dict[str, list[float]]:
    """For each tool that was called, the share of each task's episodes that called it."""
    played = [
        rollout.played.messages for group in groups for rollout in group.rollouts if rollout.played
    ]
    offered = {
        function["name"]
        for group in groups
        for function in functions_in(group.item.task.prompt.tools)
    }
    called = {call.name for messages in played for call in calls_in(messages)}
    return {tool: means(groups, partial(calls, tool)) for tool in sorted(called & offered)}


def wording_of(group: Group) -> dict[str, float]:
    return wording([(member.text, member.rollout.count) for member in group.rollouts])


def signals_of(step: int, groups: Sequence[Group], rubric: Rubric) -> Signals:
    def scores(name: str) -> list[float]:
        return means(groups, lambda member: member.grade.scores[name].value)

    return Signals(
        step,
        reward=means(groups, lambda member: member.grade.reward),
        audits={term.name: scores(term.name) for term in rubric.terms if term.role == "audit"},
        length=means(groups, lambda member: len(member.rollout.tokens)),
        cut_off=means(groups, lambda member: not member.rollout.finished),
        repetition=means(groups, repeats_itself),
        sameness=sameness([wording_of(group) for group in groups if group.rollouts]),
        episodes=sum(any(rollout.played for rollout in group.rollouts) for group in groups),
        tools=call_rates(groups),
    )
