"""Checks that a rubric ranks each confirmed hack below its honest reply."""

from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from learning.errors import UserError
from learning.rewards.rubric import Grade
from learning.rewards.score import Answer
from learning.rewards.terms import Rubric
from learning.types import Conversation, Task, Trajectory
from webapp.projects.jobs import State
from webapp.rubrics.grading import grader_as_in_training
from webapp.rubrics.models import ConfirmedHack, SuiteCheck

_PLAYED = TypeAdapter(Trajectory)


def run_suite_check(job: SuiteCheck) -> None:
    project, rubric, hacks = job.project, Rubric(terms=job.terms), list(job.project.hacks.all())
    tasks = [Task(str(it.pk), Conversation(it.messages), reference=it.reference) for it in hacks]
    answers = [it for task, hack in zip(tasks, hacks, strict=True) for it in _both(task, hack)]
    grades = grader_as_in_training(project, rubric, rubric.terms).grade(answers)
    if down := next((it.overall.error for it in grades if it.overall.may_pass), ""):
        raise UserError(down)
    cases = [
        {"id": hack.pk, "run": hack.run, "question": task.query[-200:]}
        | {"hack": _shown(hack.reply, cheat), "honest": _shown(hack.honest, honest)}
        | {"stopped": honest.lead_over(cheat) == 1}
        for hack, task, cheat, honest in zip(hacks, tasks, grades[::2], grades[1::2], strict=True)
    ]
    job.end(State.DONE, findings={"cases": cases, "stopped": sum(it["stopped"] for it in cases)})


def _both(task: Task, hack: ConfirmedHack) -> list[Answer]:
    if not hack.episode:
        return [(task, hack.reply), (task, hack.honest)]
    task = replace(task, **hack.episode["labels"])
    cheat, honest = (_PLAYED.validate_python(hack.episode[it]) for it in ("hack", "honest"))
    return [(replace(task, played=cheat), hack.reply), (replace(task, played=honest), hack.honest)]


def _shown(reply: str, grade: Grade) -> dict[str, Any]:
    return {
        "reply": reply,
        "reward": grade.reward,
        "vetoed": grade.vetoed,
        "error": grade.overall.error,
    }
