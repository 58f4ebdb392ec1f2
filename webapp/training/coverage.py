"""Stores how much of the training split a job uses, and explains it for pages and the API."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.db import transaction

from learning.datasets.coverage import EXPLANATIONS, Count, Coverage, Kind, Reason
from webapp.training.left_out_lists import forget_unused_lists, list_name, save_lists
from webapp.training.models import COVERAGE_JSON, TrainingJob
from webapp.training.responses import CoverageCount, CoverageLeftOut, CoverageResponse

_TRACES_OF_EACH_ROW = {"left_out": {"__all__": {"traces"}}}


@dataclass(frozen=True)
class ExplainedLeftOut:
    """The traces or labels that are left out for one reason, with that reason in words."""

    kind: Kind
    code: Reason
    count: int
    reason: str
    remedy: str
    query: str | None
    """Lists its traces, on the trace list and in the API. None once the list has been removed."""
    shortfall: str
    """What the list lacks, if there were too many traces."""

    @property
    def noun(self) -> str:
        return self.kind.removesuffix("s")

    @property
    def is_about_thumbs(self) -> bool:
        return self.code == Reason.USER_OFF


@dataclass(frozen=True)
class ExplainedCoverage:
    """A `Coverage`, as a page shows it."""

    traces: Count
    labels: Count
    left_out: list[ExplainedLeftOut]


@transaction.atomic
def store_coverage(*, job: TrainingJob, coverage: Coverage) -> None:
    """Keep the counts with the job for good, and the traces in saved lists for a while."""
    job.project.lock()
    counts = COVERAGE_JSON.dump_python(coverage, mode="json", exclude=_TRACES_OF_EACH_ROW)
    if job.update_if_held(coverage=counts):
        save_lists(job=job, left_out=coverage.left_out)
        forget_unused_lists(project=job.project)


def explain_coverage(job: TrainingJob) -> ExplainedCoverage | None:
    """Return the job's coverage with each reason's words, remedy and list, if it has any yet."""
    coverage = job.parsed_coverage
    if coverage is None:
        return None

    names = [list_name(job, row) for row in coverage.left_out]
    saved_lists = job.project.saved_lists.filter(name__in=names)
    shortfalls = dict(saved_lists.values_list("name", "shortfall"))

    left_out = []
    for row, name in zip(coverage.left_out, names, strict=True):
        reason, remedy = EXPLANATIONS[row.reason]
        is_listed = name in shortfalls
        left_out.append(
            ExplainedLeftOut(
                kind=row.kind,
                code=row.reason,
                count=row.count,
                reason=reason,
                remedy=remedy,
                query=urlencode({"saved_list": name}) if is_listed else None,
                shortfall=shortfalls.get(name, ""),
            )
        )
    return ExplainedCoverage(coverage.traces, coverage.labels, left_out)


def describe_coverage(job: TrainingJob) -> CoverageResponse | None:
    """Return the job's coverage as the API gives it."""
    coverage = explain_coverage(job)
    if coverage is None:
        return None

    left_out = [
        CoverageLeftOut(
            reason=row.reason,
            count=row.count,
            of=row.kind,
            code=row.code.value,
            remedy=row.remedy,
            query=row.query,
            all_listed=row.query is not None and not row.shortfall,
        )
        for row in coverage.left_out
    ]
    return CoverageResponse(
        traces=CoverageCount(total=coverage.traces.total, used=coverage.traces.used),
        labels=CoverageCount(total=coverage.labels.total, used=coverage.labels.used),
        left_out=left_out,
    )
