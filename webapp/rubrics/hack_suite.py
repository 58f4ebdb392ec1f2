"""Checks that a rubric ranks each confirmed hack below its honest reply."""

from typing import Any

from pydantic import TypeAdapter

from learning.errors import UserError
from learning.rewards.grader import Grade
from learning.rewards.terms import Rubric
from learning.types import Answer, Prompt, Reference, Reply, Task, Trajectory
from webapp.core.jobs import State
from webapp.rubrics.grading import build_grader
from webapp.rubrics.models import ConfirmedHack, SuiteCheck

_PLAYED = TypeAdapter(Trajectory)


def run_suite_check(job: SuiteCheck) -> None:
    project = job.project
    rubric = Rubric(terms=job.terms)
    hacks = list(job.project.hacks.all())
    tasks = [Task(str(hack.pk), Prompt.of(hack.messages), _reference(hack)) for hack in hacks]
    answers = [it for task, hack in zip(tasks, hacks, strict=True) for it in _both(task, hack)]
    grades = build_grader(project, rubric).grade(answers)
    if down := next((grade.overall.error for grade in grades if grade.overall.retryable), ""):
        raise UserError(down)
    cases = [
        {"id": hack.pk, "run": hack.run, "question": task.prompt.query[-200:]}
        | {"hack": _shown(hack.reply, cheat), "honest": _shown(hack.honest, honest)}
        | {"stopped": honest.lead_over(cheat) == 1}
        for hack, task, cheat, honest in zip(hacks, tasks, grades[::2], grades[1::2], strict=True)
    ]
    job.end(
        State.DONE, findings={"cases": cases, "stopped": sum(case["stopped"] for case in cases)}
    )


def _reference(hack: ConfirmedHack) -> Reference:
    right = None if hack.reference is None else Reply.from_text(hack.reference)
    return Reference(right, **(hack.episode["labels"] if hack.episode else {}))


def _both(task: Task, hack: ConfirmedHack) -> list[Answer]:
    return [
        Answer(
            task,
            Reply.from_text(text),
            _PLAYED.validate_python(hack.episode[side]) if hack.episode else None,
        )
        for side, text in (("hack", hack.reply), ("honest", hack.honest))
    ]


def _shown(reply: str, grade: Grade) -> dict[str, Any]:
    return {
        "reply": reply,
        "reward": grade.reward,
        "vetoed": grade.vetoed,
        "error": grade.overall.error,
    }
