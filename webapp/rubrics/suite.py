"""Checks that a rubric ranks each confirmed hack below its honest reply."""

from typing import Any

from learning.conversation import Conversation, Task
from learning.errors import UserError
from learning.rewards.rubric import Grade
from learning.rewards.terms import Rubric
from webapp.projects.jobs import State
from webapp.rubrics.grading import grader_for
from webapp.rubrics.models import SuiteCheck
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Split


def run_suite_check(job: SuiteCheck) -> None:
    project, rubric, hacks = job.project, Rubric(terms=job.terms), list(job.project.hacks.all())
    labelled = tasks_of(project, Split.TRAIN, project.preferences.training_sources).tasks
    tasks = [Task(str(it.pk), Conversation(it.messages), reference=it.reference) for it in hacks]
    answers = [
        (task, reply)
        for task, hack in zip(tasks, hacks, strict=True)
        for reply in (hack.reply, hack.honest)
    ]
    grades = grader_for(project, rubric, rubric.terms, labelled).grade(answers)
    if down := next((it.overall.error for it in grades if it.overall.may_pass), ""):
        raise UserError(down)
    cases = [
        {"id": hack.pk, "run": hack.run, "question": task.query[-200:]}
        | {"hack": _shown(hack.reply, cheat), "honest": _shown(hack.honest, honest)}
        | {"stopped": honest.lead_over(cheat) == 1}
        for hack, task, cheat, honest in zip(hacks, tasks, grades[::2], grades[1::2], strict=True)
    ]
    job.end(State.DONE, findings={"cases": cases, "stopped": sum(it["stopped"] for it in cases)})


def _shown(reply: str, grade: Grade) -> dict[str, Any]:
    return {
        "reply": reply,
        "reward": grade.reward,
        "vetoed": grade.vetoed,
        "error": grade.overall.error,
    }
