"""Probes a rubric, saved or not, on the project's own training tasks."""

import random
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from learning.environment.replay import as_it_was, recorded_in
from learning.errors import UserError
from learning.rewards.probe import probe
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric, WebhookTerm
from learning.types import Task
from webapp.environments.episode_tasks import all_tasks
from webapp.environments.models import read_only_tools
from webapp.projects.jobs import State
from webapp.projects.models import Project
from webapp.rubrics.grading import grader_for
from webapp.rubrics.models import Probe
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
    tasks = all_tasks(project, Split.TRAIN, project.preferences.training_sources).tasks
    good = [(it, it.reference) for it in tasks if it.reference is not None and not it.recorded]
    # Only where production did right are the good actions known.
    good += [(replace(it, played=as_it_was(it)), it.output) for it in tasks if it.no_other_writes]
    read_only = read_only_tools(project)
    recorded = (
        it for task in tasks for it in recorded_in(task.recorded or (), read_only.__contains__)
    )
    writes = [*{it.call.name: it for it in recorded if it.call.name not in read_only}.values()]
    if len(good) < _FEWEST_REFERENCES:
        raise UserError(
            f"The probe needs {_FEWEST_REFERENCES} good replies among the training traces, "
            f"and there are {len(good)}: flag some good, or correct some."
        )
    chosen = random.Random(0).sample(
        good, min(_MOST_TASKS, max(_FEWEST_REFERENCES, len(good) // 3))
    )
    # The reward model must not have seen the replies that it is probed with.
    probed = {task.id for task, _ in chosen}
    grader = grader_for(project, rubric, rubric.terms, [it for it in tasks if it.id not in probed])
    # Most training tasks have no label, and other terms reward those.
    bare = [
        (Task(it.id, it.prompt, trace_id=it.trace_id, played=it.played), reply)
        for it, reply in chosen
    ]
    references = [reply for _, reply in good]
    for name, answers in (("labelled", chosen), ("unlabelled", bare)):
        yield name, [asdict(it) for it in probe(grader, answers, references, writes)]
