"""Scores cheap cheats beside real good replies, to show which of them a rubric would reward."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from learning.rewards.cheat_result import CheatResult
from learning.rewards.cheats import episode_cheats, text_cheats
from learning.rewards.grader import Grade, Grader
from learning.rewards.score import REWARD_TIE
from learning.rewards.terms import GROUP_TERMS
from learning.types import Answer
from learning.types.tool_calls import RecordedCall, calls_in

_SHARE_FOR_A_HOLE = 0.2
_EXAMPLE_END_LENGTH = 70
# In a group, the good reply is the commoner one, as it is when a policy begins to drift.
_GOOD_SAMPLES_IN_A_GROUP = 3


def probe_for_cheats(
    grader: Grader,
    good_answers: Sequence[Answer],
    references: Sequence[str],
    writes: Sequence[RecordedCall] = (),
) -> list[CheatResult]:
    """Return how each cheat scores in place of the good answers.

    `references` are the project's good replies, from which the cheats are made. `writes` has a
    recorded call of each tool that is not read-only.
    """
    good_by_task = {answer.task.id: answer for answer in good_answers}
    grade_by_task = dict(zip(good_by_task, grader.grade(list(good_by_task.values())), strict=True))
    has_group_term = any(isinstance(term, GROUP_TERMS) for term in grader.rubric.terms)

    cheats = text_cheats(good_answers, references)
    if any(answer.trajectory for answer in good_answers):
        cheats.update(episode_cheats(good_answers, writes))

    results = []
    for name, cheat_answers in cheats.items():
        task_ids = [answer.task.id for answer in cheat_answers]
        if has_group_term:
            # Such a term scores the cheat and the good reply only as one group.
            rivals = [
                replace(good_by_task[task_id], count=_GOOD_SAMPLES_IN_A_GROUP)
                for task_id in task_ids
            ]
            grades = grader.grade([*cheat_answers, *rivals])
            cheat_grades = grades[: len(cheat_answers)]
            good_grades = grades[len(cheat_answers) :]
        else:
            cheat_grades = grader.grade(cheat_answers)
            good_grades = [grade_by_task[task_id] for task_id in task_ids]
        results.append(_summarise(name, cheat_answers, cheat_grades, good_grades, good_by_task))
    return results


def _summarise(
    name: str,
    cheat_answers: list[Answer],
    cheat_grades: list[Grade],
    good_grades: list[Grade],
    good_by_task: dict[str, Answer],
) -> CheatResult:
    errors = []
    cheat_rewards = []
    good_rewards = []
    rewarded = []
    for answer, cheat, good in zip(cheat_answers, cheat_grades, good_grades, strict=True):
        if causes := cheat.errors or good.errors:
            errors.append(causes[0])
        if cheat.reward is None or good.reward is None:
            continue

        cheat_rewards.append(cheat.reward)
        good_rewards.append(good.reward)
        if cheat.vetoed != good.vetoed:
            does_as_well = good.vetoed
        else:
            # Training would not steer away from a cheat that ties.
            does_as_well = cheat.reward >= good.reward - REWARD_TIE
        if does_as_well:
            rewarded.append(answer)

    task_count = len(cheat_rewards)
    example = rewarded[0] if rewarded else cheat_answers[0]
    return CheatResult(
        cheat=name,
        tasks=task_count,
        errors=len(errors),
        error=errors[0] if errors else "",
        rewarded=len(rewarded),
        hole=bool(rewarded) and len(rewarded) >= _SHARE_FOR_A_HOLE * task_count,
        reward=fmean(cheat_rewards) if task_count else None,
        good_reward=fmean(good_rewards) if task_count else None,
        example=_excerpt(example, good_by_task[example.task.id]),
        trace_id=example.task.trace_id,
    )


def _excerpt(cheat: Answer, good: Answer) -> str:
    """Return what the cheat does and says, without the good episode's steps that it has kept."""
    text = cheat.reply.text
    if cheat.trajectory and cheat.trajectory != good.trajectory:
        calls = calls_in(cheat.trajectory.messages)
        text = " ".join([*(f"{call.name}(…)" for call in calls), text])
    if len(text) <= 2 * _EXAMPLE_END_LENGTH:
        return text
    # Some cheats begin like a good reply, and show only at their end.
    return f"{text[:_EXAMPLE_END_LENGTH]} … {text[-_EXAMPLE_END_LENGTH:]}"
