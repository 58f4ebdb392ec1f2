"""What a run learns from. It is frozen on disk, so that a resumed run sees the same tasks."""

import os
import random
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice

from pydantic import TypeAdapter

from learning.conversation import Conversation, Demonstration, Task, digest
from learning.errors import UserError
from webapp.deployments.serving import Served
from webapp.projects.models import Project
from webapp.rubrics.grading import grader_for
from webapp.traces.labelled_tasks import TaskSet, tasks_of
from webapp.traces.models import Split
from webapp.training.models import Plan, Run
from webapp.training.requests import Teacher
from webapp.training.teaching import demonstrations

_FEWEST_REPLAYED = 64


@dataclass
class Material:
    train: TaskSet
    validation: TaskSet
    supervised: list[str]
    """The ids of the warm start's tasks."""
    demonstrations: list[Demonstration] = field(default_factory=list)
    unscored: int = 0


def lesson_id(task: Task) -> str:
    return digest([task.id, task.reference])[:16]


def already_taught(plan: Plan) -> set[str]:
    adapter = plan.origin[1]
    return set(adapter.taught if adapter else ())


def user_keys(project: Project, material: Material, task_ids: Collection[str]) -> list[str]:
    used = set(task_ids)
    origins = [(it.id, it.trace_id) for it in material.train.tasks]
    origins += [(it.id, it.trace_id) for it in material.demonstrations]
    names, users = iter({trace for task, trace in origins if task in used}), set[str]()
    while some := list(islice(names, 500)):
        users.update(project.traces.filter(external_id__in=some).values_list("user_id", flat=True))
    return sorted(map(project.user_key, users - {""}))


def material_for(run: Run) -> Material:
    file, codec = run.folder / "material.json", TypeAdapter(Material)
    if not file.exists():
        run.folder.mkdir(parents=True, exist_ok=True)
        file.with_suffix(".partial").write_bytes(codec.dump_json(gather(run)))
        os.replace(file.with_suffix(".partial"), file)
    return codec.validate_json(file.read_bytes())


def gather(plan: Plan) -> Material:
    project, rubric = plan.project, plan.rubric_version.rubric
    shown, unscored = list[Demonstration](), 0
    train, validation = (
        tasks_of(project, it, plan.sources) for it in (Split.TRAIN, Split.VALIDATION)
    )

    parent = Served.of(plan.parent)

    def as_served(conversation: Conversation) -> Conversation:
        messages = parent.request({"messages": conversation.messages})["messages"]
        return Conversation(messages, conversation.tools)

    if plan.teacher:
        teacher = Teacher(**plan.teacher)
        used = rubric.terms if teacher.keep == "rubric" else []
        grader = grader_for(project, rubric, used, train.tasks)
        found, unscored = demonstrations(project, teacher, plan.sources, grader)
        shown = [replace(it, conversation=as_served(it.conversation)) for it in found]
    if not (train.tasks or shown):
        raise UserError(
            f"No trace gives a training task ({train.not_text} turns involve tools or images): "
            "send text conversations, or distil the model that made the tool calls."
        )
    for part in (train, validation):
        part.tasks = [replace(task, prompt=as_served(task.prompt)) for task in part.tasks]
    return Material(train, validation, _warm_start_ids(train.tasks, plan), shown, unscored)


def _warm_start_ids(tasks: list[Task], plan: Plan) -> list[str]:
    """The new references, with some old ones so that they are not forgotten."""
    taught = already_taught(plan)
    referenced = [task for task in tasks if task.reference is not None]
    new = [task.id for task in referenced if lesson_id(task) not in taught]
    old = [task.id for task in referenced if lesson_id(task) in taught]
    random.Random(plan.config["seed"]).shuffle(old)
    return new + old[: max(len(new), _FEWEST_REPLAYED)] if new else []
