"""Probes a rubric, saved or not, on the project's own training tasks."""

import random
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from learning.conversation import Task
from learning.errors import UserError
from learning.rewards.probe import probe
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric, WebhookTerm
from webapp.projects.jobs import State
from webapp.projects.models import Project
from webapp.rubrics.grading import grader_for
from webapp.rubrics.models import Probe
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Split

_FEWEST_REFERENCES, _MOST_TASKS = 3, 30


def run_probe(job: Probe) -> None:
    findings = {}
    for name, found in _findings(job.project, Rubric(terms=job.terms)):
        findings[name] = found
        if not job.update_if_held():
            return
    job.end(State.DONE, findings=findings)


def known_holes(project: Project, rubric: Rubric) -> list[str] | None:
    """It probes now where that costs no call. None where nothing is known."""
    if any(isinstance(term, JudgeTerm | RankTerm | WebhookTerm) for term in rubric.terms):
        done = project.probes.filter(state=State.DONE).order_by("-pk")[:50]
        return next((it.holes for it in done if Rubric(terms=it.terms) == rubric), None)
    try:
        return Probe(findings=dict(_findings(project, rubric))).holes
    except UserError:
        return None


def _findings(project: Project, rubric: Rubric) -> Iterator[tuple[str, list[dict[str, Any]]]]:
    tasks = tasks_of(project, Split.TRAIN, project.preferences.training_sources).tasks
    good = [(task, task.reference) for task in tasks if task.reference is not None]
    if len(good) < _FEWEST_REFERENCES:
        raise UserError(
            f"The probe needs {_FEWEST_REFERENCES} good text replies among the training traces, "
            f"and there are {len(good)}: flag some good, or correct some."
        )
    chosen = random.Random(0).sample(
        good, min(_MOST_TASKS, max(_FEWEST_REFERENCES, len(good) // 3))
    )
    # The reward model must not have seen the replies that it is probed with.
    probed = {task.id for task, _ in chosen}
    grader = grader_for(project, rubric, rubric.terms, [it for it in tasks if it.id not in probed])
    # Most training tasks have no label, and other terms reward those.
    bare = [(Task(task.id, task.prompt, trace_id=task.trace_id), reply) for task, reply in chosen]
    references = [reply for _, reply in good]
    for name, answers in (("labelled", chosen), ("unlabelled", bare)):
        yield name, [asdict(it) for it in probe(grader, answers, references)]
