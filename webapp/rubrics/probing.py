"""Probes a rubric, saved or not, on the project's own training tasks."""

import random
from dataclasses import asdict

from learning.conversation import Task
from learning.errors import UserError
from learning.rewards.probe import probe
from learning.rewards.terms import Rubric
from webapp.projects.jobs import State
from webapp.rubrics.grading import grader_for
from webapp.rubrics.models import Probe
from webapp.traces.labelled_tasks import tasks_of
from webapp.traces.models import Split

_FEWEST_REFERENCES, _MOST_TASKS = 3, 30


def run_probe(job: Probe) -> None:
    project, rubric = job.project, Rubric(terms=job.terms)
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
    references, findings = [reply for _, reply in good], {}
    for name, answers in (("labelled", chosen), ("unlabelled", bare)):
        if not job.update_if_held():
            return
        findings[name] = [asdict(it) for it in probe(grader, answers, references)]
    job.end(State.DONE, findings=findings)
