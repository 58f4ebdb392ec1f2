"""What a run learns from. It is frozen on disk, so that a resumed run sees the same tasks."""

import os
import random
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from learning.conversation import Conversation, Task, digest
from learning.errors import UserError
from webapp.deployments.models import Candidate
from webapp.traces.labelled_tasks import TaskSet, tasks_of
from webapp.traces.models import Split
from webapp.training.models import Run

_FEWEST_REPLAYED = 64


@dataclass
class Material:
    train: TaskSet
    validation: TaskSet
    supervised: list[str]
    """The ids of the warm start's tasks."""


def lesson_id(task: Task) -> str:
    return digest([task.id, task.reference])[:16]


def already_taught(candidate: Candidate) -> set[str]:
    return set(candidate.adapter.taught if candidate.adapter else ())


def material_for(run: Run) -> Material:
    file, codec = run.folder / "material.json", TypeAdapter(Material)
    if not file.exists():
        run.folder.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".partial").write_bytes(codec.dump_json(_gather(run)))
        os.replace(file.with_suffix(".partial"), file)
    return codec.validate_json(file.read_bytes())


def _gather(run: Run) -> Material:
    train, validation = (
        tasks_of(run.project, split, run.sources) for split in (Split.TRAIN, Split.VALIDATION)
    )
    if not train.tasks:
        raise UserError(
            f"No trace gives a training task ({train.not_text} turns involve tools or images, "
            "which cannot be trained on): send text conversations."
        )
    for part in (train, validation):
        part.tasks = [_as_served(run.parent, task) for task in part.tasks]
    return Material(train, validation, _warm_start_ids(train.tasks, run))


def _as_served(candidate: Candidate, task: Task) -> Task:
    messages = candidate.request({"messages": task.prompt.messages})["messages"]
    return replace(task, prompt=Conversation(messages))


def _warm_start_ids(tasks: list[Task], run: Run) -> list[str]:
    """The new references, with some old ones so that they are not forgotten."""
    taught = already_taught(run.parent)
    referenced = [task for task in tasks if task.reference is not None]
    new = [task.id for task in referenced if lesson_id(task) not in taught]
    old = [task.id for task in referenced if lesson_id(task) in taught]
    random.Random(run.config["seed"]).shuffle(old)
    return new + old[: max(len(new), _FEWEST_REPLAYED)] if new else []
