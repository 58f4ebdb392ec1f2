"""What a run learns from. It is frozen on disk, so that a resumed run sees the same tasks."""

import os
import random
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import islice

from pydantic import TypeAdapter

from learning.errors import UserError
from learning.types import Conversation, Demonstration, Task, digest
from webapp.challengers.synthetic import synthetic_tasks
from webapp.deployments.serving import Served
from webapp.environments.episode_tasks import all_tasks
from webapp.projects.models import Project
from webapp.rubrics.grading import grader_for
from webapp.traces.labelled_tasks import TaskSet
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

    @property
    def shown(self) -> list[Demonstration]:
        """The teacher's replies, and agents' labelled turns."""
        return [*self.demonstrations, *self.train.demonstrations]

    @property
    def episodes(self) -> list[Task]:
        return [task for task in self.train.tasks if task.recorded is not None]


def lesson_id(lesson: Task | Demonstration) -> str:
    right = lesson.reference if isinstance(lesson, Task) else lesson.conversation.messages[-1]
    return digest([lesson.id, right])[:16]


def already_taught(plan: Plan) -> set[str]:
    adapter = plan.origin[1]
    return set(adapter.taught if adapter else ())


def user_keys(project: Project, material: Material, task_ids: Collection[str]) -> list[str]:
    used = set(task_ids)
    origins = [(it.id, it.trace_id) for it in material.train.tasks]
    origins += [(it.id, it.trace_id) for it in material.shown]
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
        all_tasks(project, it, plan.sources, branches=it == Split.TRAIN)
        for it in (Split.TRAIN, Split.VALIDATION)
    )

    if not plan.own_loop:
        train.tasks += synthetic_tasks(project, {task.id for task in train.tasks})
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
    if not (train.tasks or shown or plan.own_loop):
        raise UserError(
            f"No trace gives a training task ({train.not_text} turns involve tools or images): "
            "send conversations with no images, and turn episodes on, on the Environment page."
        )
    for part in (train, validation):
        part.tasks = [replace(task, prompt=as_served(task.prompt)) for task in part.tasks]
    texts = [it for it in train.tasks if it.reference is not None and it.recorded is None]
    # A model's answer may be wrong, so it rewards the policy's own replies and is not imitated.
    texts = [it for it in texts if not it.synthetic]
    chosen = _warm_start_ids([*texts, *train.demonstrations], plan)
    # The teacher's demonstrations have the turns that it and the labels agree on.
    known, wanted = {digest(it.conversation.messages) for it in shown}, set(chosen)
    turns = [replace(it, conversation=as_served(it.conversation)) for it in train.demonstrations]
    train.demonstrations = [
        it for it in turns if it.id in wanted and digest(it.conversation.messages) not in known
    ]
    validation.demonstrations = []
    supervised = [it.id for it in texts if it.id in wanted]
    return Material(train, validation, supervised, shown, unscored)


def _warm_start_ids(lessons: list[Task | Demonstration], plan: Plan) -> list[str]:
    """The new lessons, with some old ones so that they are not forgotten."""
    taught = already_taught(plan)
    new = [it.id for it in lessons if lesson_id(it) not in taught]
    old = [it.id for it in lessons if lesson_id(it) in taught]
    random.Random(plan.config["seed"]).shuffle(old)
    return new + old[: max(len(new), _FEWEST_REPLAYED)] if new else []
