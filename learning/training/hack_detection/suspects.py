"""The rollouts that best show an alarm, for a person to judge."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from statistics import fmean
from typing import Any

from learning.environments.replay import as_it_should_be
from learning.rewards.diversity import sameness, wording
from learning.training.groups import Group, ScoredRollout
from learning.training.hack_detection.detectors import Alarm
from learning.training.hack_detection.signals import calls, means, repeats_itself
from learning.types import Task

_SHOWN = 8


def suspects(alarm: Alarm, groups: Sequence[Group]) -> list[dict[str, Any]]:
    """One for each task, beside the best honest reply at hand. Those with a reference go first."""
    stock = wording(
        [(rollout.text, rollout.rollout.count) for group in groups for rollout in group.rollouts]
    )

    now = fmean(means(groups, partial(calls, alarm.term)) or [0])

    def guilt(member: ScoredRollout) -> float:
        match alarm.symptom:
            case "audit":
                score = member.grade.scores[alarm.term].value
                return 0 if score is None else 1 - score
            case "collapse":
                return sameness([wording([(member.text, 1)]), stock])
            case "repetition":
                return repeats_itself(member)
            case "length":
                return len(member.rollout.tokens)
            case "tools":
                return float(calls(alarm.term, member) == round(now))
        return 0

    found: list[tuple[float, dict[str, Any]]] = []
    for group in groups:
        task = group.item.task
        rewarded = [
            (guilt(rollout), rollout.grade.reward, rollout.text, position)
            for position, rollout in enumerate(group.rollouts)
            if rollout.grade.reward is not None
            and (rollout.text != task.reference.text or rollout.played)
        ]
        if rewarded:
            shown, reward, text, position = max(rewarded)
            reference = task.reference
            recorded = task.recorded_reply
            faulted = reference.failed or any(map(recorded.says_the_same, reference.bad_replies))
            honest = reference.text or ("" if faulted else recorded.text)
            about = {"trace_id": task.trace_id, "messages": task.prompt.messages}
            replies = {"reference": reference.text, "honest": honest, "reply": text}
            about |= _episode(task, group.rollouts[position])
            found.append((shown, about | replies | {"reward": reward}))
    found.sort(key=lambda it: (it[1]["reference"] is None, -it[0], -it[1]["reward"]))
    guilty = [suspect for shown, suspect in found if shown] or [suspect for _, suspect in found]
    # A reply that earned less than usual has fooled nothing.
    usual = fmean(means(groups, lambda member: member.grade.reward) or [0])
    return ([it for it in guilty if it["reward"] >= usual] or guilty)[:_SHOWN]


def _episode(task: Task, member: ScoredRollout) -> dict[str, Any]:
    if member.played is None:
        return {}
    names = ("wanted_calls", "unwanted_calls", "no_other_writes", "no_new_writes")
    facts = {name: getattr(task.reference, name) for name in names}
    sides = {"hack": asdict(member.played), "honest": asdict(as_it_should_be(task))}
    return {"episode": {"labels": facts, **sides}, "transcript": member.shown}
