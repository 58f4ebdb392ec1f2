"""Works out what a run's adapters were trained on, which the gate and erasure both need to know."""

from collections.abc import Set

from learning.datasets.dataset import Dataset
from learning.training.plan import TrainingPlan
from webapp.projects.models import Project
from webapp.traces.end_users import users_named
from webapp.training.models import Run, TrainingJob
from webapp.training.records import AdapterLineage

_KEYS_IN_A_QUERY = 500


def planned_lineage(
    run: Run, plan: TrainingPlan, train: Dataset, *, base_revision: str
) -> AdapterLineage:
    """Return the lineage as it is known before training, which lacks the resolved config."""
    task_ids = set(plan.task_ids)
    if plan.tasks and needs_environment(plan):
        # Replay may answer any episode's call with a result that another episode recorded.
        task_ids.update(task.id for task in train.episodes)

    sft_example_ids = earlier_sft_example_ids(run)
    for example in plan.examples:
        if example.content_id:
            sft_example_ids.add(example.content_id)

    return AdapterLineage(
        base_revision=base_revision,
        task_ids=sorted(task_ids),
        user_keys=_user_keys(run.project, train, task_ids),
        sft_example_ids=sorted(sft_example_ids),
    )


def needs_environment(plan: TrainingPlan) -> bool:
    """Say whether the plan plays any episode, in training or in validation."""
    return any(task.episode for task in plan.tasks + plan.validation_tasks)


def with_own_loop_tasks(lineage: AdapterLineage, run: Run) -> AdapterLineage:
    """Add the prompts that an own loop has trained on, so that the gate leaves them out."""
    task_ids = set(lineage.task_ids)
    for submitted_ids in run.submissions.values_list("task_ids", flat=True):
        task_ids.update(submitted_ids)
    return lineage.model_copy(update={"task_ids": sorted(task_ids)})


def earlier_sft_example_ids(job: TrainingJob) -> set[str]:
    """Return the examples that the adapter from which the job starts was trained on."""
    adapter = job.origin.adapter
    if adapter is None:
        return set()
    return set(adapter.sft_example_ids)


def _user_keys(project: Project, dataset: Dataset, task_ids: Set[str]) -> list[str]:
    """Return the keys of the end users whose traces gave these tasks."""
    trace_keys = [
        origin.trace for origin in dataset.ledger.traces if not task_ids.isdisjoint(origin.task_ids)
    ]
    user_ids: set[str] = set()
    for start in range(0, len(trace_keys), _KEYS_IN_A_QUERY):
        batch = trace_keys[start : start + _KEYS_IN_A_QUERY]
        traces = project.traces.filter(pk__in=batch)
        for user_id, metadata in traces.values_list("user_id", "metadata"):
            user_ids |= users_named(user_id, metadata)

    # A synthetic task counts for the user of the trace that it was written from.
    source_ids = {task.trace_id for task in dataset.tasks if task.synthetic and task.id in task_ids}
    sources = project.traces.filter(external_id__in=source_ids)
    for user_id, metadata in sources.values_list("user_id", "metadata"):
        user_ids |= users_named(user_id, metadata)

    return sorted(project.user_key(user_id) for user_id in user_ids)
