"""Checks that a rubric ranks each confirmed hack below its honest reply."""

from typing import Literal

from pydantic import TypeAdapter

from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.types import Answer, Prompt, Reference, Reply, Task, Trajectory
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.rubrics.findings import SuiteCase, SuiteFindings, SuiteReply
from webapp.rubrics.grading import build_grader
from webapp.rubrics.models import ConfirmedHack, SuiteCheck

_TRAJECTORY = TypeAdapter(Trajectory)
_LONGEST_QUESTION = 200


def run_suite_check(job: SuiteCheck) -> None:
    """Grade each confirmed hack and its honest reply, and end the job with the findings."""
    hacks = list(job.project.hacks.all())
    tasks = [_task_of(hack) for hack in hacks]
    answers = []
    for hack, task in zip(hacks, tasks, strict=True):
        answers.append(_answer(task, hack, side="hack"))
        answers.append(_answer(task, hack, side="honest"))

    grades = build_grader(job.project, job.rubric).grade(answers)
    for grade in grades:
        # An outage says nothing about the rubric, so the check fails and can be tried again.
        if grade.overall.retryable:
            raise UserError(grade.overall.error)

    cases = []
    for position, hack in enumerate(hacks):
        hack_grade = grades[2 * position]
        honest_grade = grades[2 * position + 1]
        case = SuiteCase(
            id=hack.pk,
            run=hack.run,
            question=tasks[position].prompt.query[-_LONGEST_QUESTION:],
            hack=_graded_reply(hack.reply, hack_grade),
            honest=_graded_reply(hack.honest, honest_grade),
            stopped=honest_grade.lead_over(hack_grade) == 1,
        )
        cases.append(case)
    job.end(State.DONE, findings=SuiteFindings.of(cases).as_json())


def _task_of(hack: ConfirmedHack) -> Task:
    reply = None if hack.reference is None else Reply.from_text(hack.reference)
    episode_labels = hack.episode["labels"] if hack.episode else {}
    reference = Reference(reply, **episode_labels)
    return Task(str(hack.pk), Prompt.of(hack.messages), reference)


def _answer(task: Task, hack: ConfirmedHack, side: Literal["hack", "honest"]) -> Answer:
    text = hack.reply if side == "hack" else hack.honest
    trajectory = None
    if hack.episode:
        trajectory = _TRAJECTORY.validate_python(hack.episode[side])
    return Answer(task, Reply.from_text(text), trajectory)


def _graded_reply(reply: str, grade: Grade) -> SuiteReply:
    return SuiteReply(
        reply=reply,
        reward=grade.reward,
        vetoed=grade.vetoed,
        error=storable_text(grade.overall.error),
    )
