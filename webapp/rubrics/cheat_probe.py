"""Probes a rubric, saved or not, on the project's own training tasks."""

import random
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from learning.environments.replay import as_it_was, recorded_in
from learning.errors import UserError
from learning.rewards.cheat_probe import probe
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric, WebhookTerm
from learning.types import Answer
from webapp.core.jobs import State
from webapp.environments.models import read_only_tools
from webapp.projects.models import Project
from webapp.rubrics.grading import build_grader, training_tasks
from webapp.rubrics.models import Probe

_FEWEST_REFERENCES = 3
_MOST_TASKS = 30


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
    tasks = training_tasks(project)
    good = [
        Answer(task, task.reference.reply)
        for task in tasks
        if task.reference.reply and not task.episode
    ]
    # Only where production did right are the good actions known.
    good += [
        Answer(task, task.recorded_reply, as_it_was(task))
        for task in tasks
        if task.reference.no_other_writes
    ]
    read_only = read_only_tools(project)
    recorded = (
        call
        for task in tasks
        if task.episode
        for call in recorded_in(task.prompt.continuation, read_only.__contains__)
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
    probed = {answer.task.id for answer in chosen}
    rest = [task for task in tasks if task.id not in probed]
    grader = build_grader(project, rubric, fitted_on=rest)
    # Most training tasks have no label, and other terms reward those.
    bare = [replace(answer, task=answer.task.without_labels()) for answer in chosen]
    references = [answer.reply.content for answer in good if not answer.reply.calls]
    for name, answers in (("labelled", chosen), ("unlabelled", bare)):
        yield name, [asdict(it) for it in probe(grader, answers, references, writes)]
