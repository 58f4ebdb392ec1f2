"""What a run learns from. It is frozen on disk, so that a resumed run sees the same tasks."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from learning.datasets.dataset import Dataset
from learning.datasets.storage import read_datasets, write_datasets
from learning.errors import UserError
from learning.training.plan import TrainingData
from learning.types import SftExample
from webapp.datasets.gathering import GatherOptions, gather
from webapp.projects.models import Project
from webapp.rubrics.grading import build_grader
from webapp.synthetic.generation import synthetic_tasks
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Split
from webapp.training.distillation import keep_passing_replies
from webapp.training.models import Run, TrainingJob
from webapp.training.requests import Teacher

_FEWEST_REPLAYED = 64
_NONE_KEPT = {"good": "is flagged good", "rubric": "passes the rubric", "all": "can be used"}


@dataclass(frozen=True)
class RunDatasets:
    train: Dataset
    validation: Dataset

    def training_data(self, plan: TrainingJob) -> TrainingData:
        """A label's reference comes after the teacher's reply to the same task, and so wins."""
        lessons = _new_and_replayed(self.train.demonstrations, plan)
        return TrainingData(
            tasks=self.train.tasks,
            examples=[*self.train.teacher_replies, *lessons],
            validation_tasks=self.validation.tasks,
            validation_examples=[*self.validation.teacher_replies, *self.validation.demonstrations],
        )


def frozen_datasets(run: Run) -> RunDatasets:
    if run.datasets_file.exists():
        return RunDatasets(*read_datasets(run.datasets_file))
    # Checkpoints from an older release belong to tasks that were made in another way.
    for outdated in (*run.folder.glob("*.safetensors"), *run.folder.glob("material.json")):
        outdated.unlink()
        run.summary["began_again"] = True
    run.history.all().delete()
    datasets = gather_datasets(run)
    run.folder.mkdir(parents=True, exist_ok=True)
    write_datasets(run.datasets_file, [datasets.train, datasets.validation])
    return datasets


def gather_datasets(plan: TrainingJob) -> RunDatasets:
    project = plan.project
    teacher = Teacher(**plan.teacher) if plan.teacher else None
    # The filter chooses a kind of traffic, and validation is of the same kind.
    wanted = TraceFilter.model_validate(plan.filter | {"split": None}) if plan.filter else None
    asked = GatherOptions(
        sources=plan.sources,
        filter=wanted,
        candidate=plan.parent,
        teacher=teacher.model if teacher else "",
        only_good_teacher_replies=not teacher or teacher.keep == "good",
    )
    train = gather(project, Split.TRAIN, replace(asked, branches=True))
    # A saved list holds only training traces, and would leave nothing to validate on.
    unlisted = wanted.model_copy(update={"saved_list": ""}) if wanted else None
    validation = gather(project, Split.VALIDATION, replace(asked, filter=unlisted))
    if teacher and teacher.keep == "rubric":
        grader = build_grader(project, plan.rubric_version.rubric, fitted_on=train.tasks)
        for dataset in (train, validation):
            keep_passing_replies(dataset, grader)
    if teacher and not train.teacher_replies:
        raise UserError(
            f"No reply of {teacher.model} in the training split {_NONE_KEPT[teacher.keep]}."
        )
    if not plan.own_loop:
        train.tasks += synthetic_tasks(plan.parent, {task.id for task in train.tasks})
    return RunDatasets(train, validation)


def earlier_sft_example_ids(plan: TrainingJob) -> set[str]:
    adapter = plan.origin[1]
    return set(adapter.sft_example_ids if adapter else ())


def _new_and_replayed(lessons: Sequence[SftExample], plan: TrainingJob) -> list[SftExample]:
    """Return the new lessons, with some old ones so that they are not forgotten."""
    taught = earlier_sft_example_ids(plan)
    new = [lesson for lesson in lessons if lesson.content_id not in taught]
    old = [lesson for lesson in lessons if lesson.content_id in taught]
    random.Random(plan.config["seed"]).shuffle(old)
    return new + old[: max(len(new), _FEWEST_REPLAYED)] if new else []


def user_keys(project: Project, dataset: Dataset, task_ids: Collection[str]) -> list[str]:
    """Return the keys of the end users whose traces gave these tasks."""
    used = set(task_ids)
    origins = (origin for origin in dataset.ledger.traces if not used.isdisjoint(origin.task_ids))
    keys = (origin.trace for origin in origins)
    users: set[str] = set()
    while some := list(islice(keys, 500)):
        users.update(project.traces.filter(pk__in=some).values_list("user_id", flat=True))
    sources = {task.trace_id for task in dataset.tasks if task.synthetic and task.id in used}
    users.update(project.traces.filter(external_id__in=sources).values_list("user_id", flat=True))
    return sorted(map(project.user_key, users - {""}))
