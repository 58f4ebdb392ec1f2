"""What a run learns from. It is frozen in the store, so that a resumed run sees the same tasks."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from learning.datasets.dataset import Dataset
from learning.datasets.storage import read_datasets, write_datasets
from learning.errors import UserError
from learning.training.plan import TrainingData
from learning.types import SftExample, Task
from webapp.core.jobs import JobLost, State
from webapp.core.storage.files import store
from webapp.datasets.gathering import GatherOptions, gather
from webapp.rubrics.grading import build_grader
from webapp.synthetic.job import synthetic_tasks
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Split
from webapp.training.distillation import keep_passing_replies
from webapp.training.lineage import earlier_sft_example_ids
from webapp.training.models import Run, TrainingJob

_MIN_REPLAYED_EXAMPLES = 64
_TEACHER_RULE_IN_WORDS = {
    "good": "is flagged good",
    "rubric": "passes the rubric",
    "all": "can be used",
}


@dataclass(frozen=True)
class RunDatasets:
    """The tasks and examples of the training split and of the validation split."""

    train: Dataset
    validation: Dataset

    def training_data(self, job: TrainingJob) -> TrainingData:
        """Return what the job's plan chooses from."""
        train = self.train
        validation = self.validation
        labelled_examples = _new_and_replayed(train.demonstrations, job)
        return TrainingData(
            tasks=train.tasks,
            # A label's example comes after the teacher's reply to the same task, and so wins.
            examples=[*train.teacher_replies, *labelled_examples],
            validation_tasks=validation.tasks,
            validation_examples=[*validation.teacher_replies, *validation.demonstrations],
        )


def frozen_datasets(run: Run) -> RunDatasets:
    """Read the run's datasets from the store, or gather and write them if it has none yet."""
    _, stored_files = store().listdir(run.stored_as)
    if PurePosixPath(run.datasets_stored_as).name in stored_files:
        with store().reading(run.datasets_stored_as) as stream:
            train, validation = read_datasets(stream)
        return RunDatasets(train, validation)

    _discard_outdated_progress(run, stored_files)
    datasets = gather_datasets(run)
    with store().writing(run.datasets_stored_as) as stream:
        write_datasets(stream, [datasets.train, datasets.validation])
    # An erasure may have cancelled the run, and deleted its folder, before this file appeared.
    if Run.objects.filter(pk=run.pk, state=State.CANCELLED).exists():
        store().delete_folder(run.stored_as)
        raise JobLost
    return datasets


def _discard_outdated_progress(run: Run, stored_files: list[str]) -> None:
    """Remove an older release's checkpoints, which belong to tasks that were made another way."""
    outdated_files = [
        name for name in stored_files if name.endswith(".safetensors") or name == "material.json"
    ]
    for name in outdated_files:
        store().delete(f"{run.stored_as}/{name}")
    if outdated_files:
        summary = run.parsed_summary
        summary.began_again = True
        run.summary = summary.as_json()
    run.history.all().delete()


def gather_datasets(job: TrainingJob) -> RunDatasets:
    """Make the job's tasks and examples from the project's traces and labels."""
    project = job.project
    teacher = job.parsed_teacher
    train_filter, validation_filter = _filters(job)
    options = GatherOptions(
        sources=job.sources,
        filter=train_filter,
        candidate=job.parent,
        teacher=teacher.model if teacher else "",
        only_good_teacher_replies=teacher is None or teacher.keep == "good",
    )
    train = gather(project, Split.TRAIN, replace(options, branches=True))
    validation = gather(project, Split.VALIDATION, replace(options, filter=validation_filter))

    if teacher and teacher.keep == "rubric":
        grader = build_grader(project, job.rubric_version.rubric, fitted_on=train.tasks)
        keep_passing_replies(train, grader)
        keep_passing_replies(validation, grader)
    if teacher and not train.teacher_replies:
        rule = _TEACHER_RULE_IN_WORDS[teacher.keep]
        raise UserError(f"No reply of {teacher.model} in the training split {rule}.")

    if not job.own_loop:
        real_task_ids = {task.id for task in train.tasks}
        train.tasks += synthetic_tasks(job.parent, real_task_ids)
    train.tasks = _with_emphasis(train.tasks, job)
    return RunDatasets(train, validation)


def _with_emphasis(tasks: list[Task], job: TrainingJob) -> list[Task]:
    """Mark the tasks of the problems that are being fixed."""
    trace_ids = set[str]()
    for problem in job.project.problems.all():
        trace_ids |= problem.emphasised_trace_ids()
    return [
        replace(task, emphasised=True) if task.trace_id in trace_ids else task for task in tasks
    ]


def _filters(job: TrainingJob) -> tuple[TraceFilter | None, TraceFilter | None]:
    """Return the job's filter for training, and that for validation."""
    if not job.filter:
        return None, None

    # The filter chooses a kind of traffic, and validation is of the same kind.
    train_filter = TraceFilter.model_validate(job.filter | {"split": None})
    # A saved list holds only training traces, and would leave nothing to validate on.
    validation_filter = train_filter.model_copy(update={"saved_list": ""})
    return train_filter, validation_filter


def _new_and_replayed(examples: Sequence[SftExample], job: TrainingJob) -> list[SftExample]:
    """Return the examples that are new to the parent, with some old ones against forgetting."""
    earlier_ids = earlier_sft_example_ids(job)
    new = [example for example in examples if example.content_id not in earlier_ids]
    if not new:
        return []

    old = [example for example in examples if example.content_id in earlier_ids]
    random.Random(job.config["seed"]).shuffle(old)
    replayed = max(len(new), _MIN_REPLAYED_EXAMPLES)
    return new + old[:replayed]
