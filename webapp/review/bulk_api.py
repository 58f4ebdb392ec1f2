"""The API's routes that tag, flag or delete all the traces that match a filter."""

import uuid
from datetime import datetime
from typing import Any, Self

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field, model_validator

from learning.types.records import Record
from webapp.core.requests import Plain, StrictRequest
from webapp.core.responses import JobResponse
from webapp.projects.access import KeyRequest
from webapp.review.withdrawing import withdraw_bulk_flags
from webapp.traces.bulk import start_bulk_action
from webapp.traces.filters import StrictFilter, TraceFilter
from webapp.traces.models import BulkAction, BulkJob
from webapp.traces.search import matching_pks, require_saved_list

router = Router(tags=["traces"])

_JOBS_LISTED = 100


class BulkRequest(StrictRequest):
    """One action on the traces that match a filter now."""

    action: BulkAction
    filter: StrictFilter = TraceFilter()
    all_traces: bool = Field(False, description="It must be true to act without a filter.")
    text: Plain = Field("", description="The tag, or the flags' note.")
    idempotency_key: Plain = Field("", description="A repeat with the same key makes no new job.")

    @model_validator(mode="after")
    def _says_which_traces(self) -> Self:
        if bool(self.filter.given()) == self.all_traces:
            raise ValueError("give either a filter or all_traces")
        return self


class BulkJobResponse(JobResponse):
    action: BulkAction
    text: str
    filter: dict[str, Any]
    author: str
    traces: int = Field(description="The number of traces that it has acted on so far.")
    created_at: datetime


class BulkJobList(Record):
    items: list[BulkJobResponse]


class WithdrawnFlags(Record):
    withdrawn: int = Field(description="The number of flags that still counted.")


def _job(request: KeyRequest, pk: int) -> BulkJob:
    return get_object_or_404(request.auth.project.bulk_jobs, pk=pk)


def _describe(job: BulkJob) -> BulkJobResponse:
    return BulkJobResponse.of(
        job,
        action=job.action,
        text=job.text,
        filter=job.filter,
        author=job.author,
        traces=job.done,
        created_at=job.created_at,
    )


@router.post("/bulk-actions", response=BulkJobResponse)
def post_bulk_action(request: KeyRequest, body: BulkRequest) -> BulkJobResponse:
    """Start an action in the background. Traces that arrive later are left alone."""
    project = request.auth.project
    require_saved_list(project, body.filter)
    # Tokens are unique across projects, and callers' keys are not.
    submission = f"{project.pk} {body.idempotency_key or uuid.uuid4()}"
    job = start_bulk_action(
        project=project,
        trace_filter=body.filter,
        newest_pk=next(iter(matching_pks(project, body.filter)), 0),
        action=body.action,
        text=body.text,
        token=uuid.uuid5(uuid.NAMESPACE_OID, submission),
        actor=request.auth.actor,
    )
    return _describe(job)


@router.get("/bulk-actions", response=BulkJobList)
def list_bulk_actions(request: KeyRequest) -> BulkJobList:
    """List the latest 100 bulk actions, the latest first."""
    jobs = request.auth.project.bulk_jobs.order_by("-pk")[:_JOBS_LISTED]
    return BulkJobList(items=[_describe(job) for job in jobs])


@router.get("/bulk-actions/{int:pk}", response=BulkJobResponse)
def get_bulk_action(request: KeyRequest, pk: int) -> BulkJobResponse:
    """Return a bulk action's progress."""
    return _describe(_job(request, pk))


@router.post("/bulk-actions/{int:pk}/cancel", response=BulkJobResponse)
def post_bulk_cancel(request: KeyRequest, pk: int) -> BulkJobResponse:
    """Stop a bulk action. What it has done stays."""
    _job(request, pk).cancel()
    return get_bulk_action(request, pk)


@router.post("/bulk-actions/{int:pk}/withdraw", response=WithdrawnFlags)
def post_bulk_withdraw(request: KeyRequest, pk: int) -> WithdrawnFlags:
    """Withdraw all the flags that a bulk action added."""
    count = withdraw_bulk_flags(job=_job(request, pk), actor=request.auth.actor)
    return WithdrawnFlags(withdrawn=count)
