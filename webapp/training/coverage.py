"""A run's or a forecast's coverage, as it is stored and as pages and the API give it."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from django.db import transaction
from pydantic import TypeAdapter

from learning.datasets.coverage import EXPLANATIONS, Count, Coverage, Kind, LeftOut, Reason
from webapp.training.left_out_lists import forget_unused_lists, list_name, save_lists
from webapp.training.models import TrainingJob

_COVERAGE = TypeAdapter(Coverage)
_WITHOUT_TRACES = {"left_out": {"__all__": {"traces"}}}


@dataclass(frozen=True)
class FunnelRow:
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
class Funnel:
    traces: Count
    labels: Count
    left_out: list[FunnelRow]


@transaction.atomic
def store_coverage(*, job: TrainingJob, coverage: Coverage) -> None:
    """Keep the counts with the job for good, and the traces in saved lists for a while."""
    job.project.lock()
    counts = _COVERAGE.dump_python(coverage, mode="json", exclude=_WITHOUT_TRACES)
    if job.update_if_held(coverage=counts):
        save_lists(job=job, left_out=coverage.left_out)
        forget_unused_lists(project=job.project)


def coverage_of(job: TrainingJob) -> Coverage | None:
    return _COVERAGE.validate_python(job.coverage) if job.coverage else None


def funnel_of(job: TrainingJob) -> Funnel | None:
    if (coverage := coverage_of(job)) is None:
        return None
    names = [list_name(job, row) for row in coverage.left_out]
    lists = job.project.saved_lists.filter(name__in=names)
    shortfalls = dict(lists.values_list("name", "shortfall"))

    def explained(row: LeftOut, name: str) -> FunnelRow:
        reason, remedy = EXPLANATIONS[row.reason]
        return FunnelRow(
            kind=row.kind,
            code=row.reason,
            count=row.count,
            reason=reason,
            remedy=remedy,
            query=urlencode({"saved_list": name}) if name in shortfalls else None,
            shortfall=shortfalls.get(name, ""),
        )

    return Funnel(coverage.traces, coverage.labels, [*map(explained, coverage.left_out, names)])


def describe_coverage(job: TrainingJob) -> dict[str, Any] | None:
    if (funnel := funnel_of(job)) is None:
        return None
    left_out = [
        {
            "reason": row.reason,
            "count": row.count,
            "of": row.kind,
            "code": row.code.value,
            "remedy": row.remedy,
            "query": row.query,
            "all_listed": bool(row.query) and not row.shortfall,
        }
        for row in funnel.left_out
    ]
    return {"traces": vars(funnel.traces), "labels": vars(funnel.labels), "left_out": left_out}
