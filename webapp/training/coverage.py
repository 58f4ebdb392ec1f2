"""A run's or a forecast's coverage, as it is stored and as the API gives it."""

from typing import Any

from pydantic import TypeAdapter

from learning.datasets.coverage import EXPLANATIONS, Coverage
from webapp.training.models import Plan

_COVERAGE = TypeAdapter(Coverage)


def store_coverage(*, job: Plan, coverage: Coverage) -> None:
    job.update_if_held(coverage=_COVERAGE.dump_python(coverage, mode="json"))


def coverage_of(job: Plan) -> Coverage | None:
    return _COVERAGE.validate_python(job.coverage) if job.coverage else None


def describe_coverage(job: Plan) -> dict[str, Any] | None:
    if (coverage := coverage_of(job)) is None:
        return None
    left_out = [
        {
            "reason": EXPLANATIONS[row.reason][0],
            "count": row.count,
            "of": row.kind,
            "code": row.reason.value,
            "remedy": EXPLANATIONS[row.reason][1],
        }
        for row in coverage.left_out
    ]
    return {"traces": vars(coverage.traces), "labels": vars(coverage.labels), "left_out": left_out}
