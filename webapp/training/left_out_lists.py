"""The saved lists of the traces that a run or a forecast left out, one for each reason."""

from collections.abc import Iterable

from django.db.models import Q

from learning.datasets.coverage import EXPLANATIONS, LeftOut
from webapp.core.jobs import ACTIVE
from webapp.projects.models import Project
from webapp.training.models import Run, TrainingJob, schedule_of

RUNS_WITH_LISTS = 10
"""Only so many of a project's latest runs keep their lists."""


def list_name(job: TrainingJob, row: LeftOut) -> str:
    """Return a name that stays the same when a resumed run measures its coverage again."""
    return f"{_prefix(job)}{row.kind}-{row.reason}"


def _prefix(job: TrainingJob) -> str:
    """Return what the names of all the job's lists begin with."""
    if isinstance(job, Run):
        return f"run-{job.number}-"
    return f"forecast-{job.pk}-"


def save_lists(*, job: TrainingJob, left_out: Iterable[LeftOut]) -> None:
    """Save one list of traces for each reason."""
    for row in left_out:
        fields = {
            "description": _description(job, row),
            "shortfall": _shortfall(row),
            "traces": sorted(set(row.traces)),
        }
        name = list_name(job, row)
        job.project.saved_lists.update_or_create(name=name, defaults=fields)


def _description(job: TrainingJob, row: LeftOut) -> str:
    subject = "These traces" if row.kind == "traces" else "Labels on these traces"
    job_name = f"run {job.number}" if isinstance(job, Run) else "the forecast"
    reason, _ = EXPLANATIONS[row.reason]
    return f"{subject} were left out by {job_name}. {reason}"


def _shortfall(row: LeftOut) -> str:
    """Say what the list lacks, if there were too many traces to list."""
    if len(row.traces) == row.count:
        return ""
    first = f"the first {len(row.traces):,} of {row.count:,}"
    if row.kind == "traces":
        return f"Only {first} traces are listed."
    return f"Only the traces of {first} labels are listed."


def forget_unused_lists(*, project: Project) -> None:
    """Delete all lists but those of the forecast and the latest runs, and those in a filter."""
    jobs: list[TrainingJob] = [
        *project.forecasts.only("project", "filter"),
        *project.runs.only("project", "number", "filter")[:RUNS_WITH_LISTS],
    ]
    filters = [
        *(job.filter for job in jobs),
        # A closed queue can be reopened.
        *project.queues.values_list("filter", flat=True),
        *project.rules.values_list("filter", flat=True),
        *project.bulk_jobs.filter(state__in=ACTIVE).values_list("filter", flat=True),
        schedule_of(project).stored_timetable.get("filter", {}),
    ]
    names_in_filters = [fields["saved_list"] for fields in filters if "saved_list" in fields]

    in_use = Q(name__in=names_in_filters)
    for job in jobs:
        in_use |= Q(name__startswith=_prefix(job))
    project.saved_lists.exclude(in_use).delete()
