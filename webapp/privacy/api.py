"""The API's routes for masking, retention and erasure."""

from typing import Annotated

from django.shortcuts import get_object_or_404
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from learning.formats.native import Name
from learning.types.records import Record
from webapp.core.jobs import State
from webapp.privacy.actions import (
    MAX_RETENTION_DAYS,
    Privacy,
    count_expiring,
    erase_user,
    set_privacy,
)
from webapp.privacy.models import Erasure
from webapp.projects.access import KeyRequest

router = Router(tags=["customer data"])


class ErasureRequest(BaseModel):
    user_id: Name


class ErasureResponse(Record):
    id: int
    state: State
    error: str
    traces: int = Field(description="The traces that have been deleted.")
    checks: int = Field(description="The pinned cases and confirmed hacks that went with them.")
    adapters: list[str] = Field(description="The candidates that were trained on the user's data.")
    cancelled_run: int | None
    records: int = Field(description="The records of no trace that went, such as refused ones.")
    uploads: int = Field(description="The uploaded files that went before they were imported.")
    late_calls: int = Field(description="The calls that were dropped as they came from a spool.")
    found_no_trace: bool = Field(description="It is done, but no trace names this user.")
    summary: str = Field(description="What was deleted, in words.")


class RetentionPreview(Record):
    traces: int = Field(description="The traces that this retention period would delete now.")


def _describe(job: Erasure) -> ErasureResponse:
    return ErasureResponse(**{name: getattr(job, name) for name in ErasureResponse.model_fields})


@router.get("/privacy", response=Privacy)
def get_privacy(request: KeyRequest) -> Privacy:
    project = request.auth.project
    return Privacy(masked=project.masked, retention_days=project.retention_days)


@router.put("/privacy", response=Privacy)
def put_privacy(request: KeyRequest, body: Privacy) -> Privacy:
    set_privacy(project=request.auth.project, privacy=body, actor=request.auth.actor)
    return get_privacy(request)


@router.get("/privacy/expiring", response=RetentionPreview)
def get_expiring(
    request: KeyRequest, retention_days: Query[Annotated[int, Field(ge=1, le=MAX_RETENTION_DAYS)]]
) -> RetentionPreview:
    """Count the traces that a retention period would delete. Nothing is changed."""
    return RetentionPreview(traces=count_expiring(request.auth.project, retention_days))


@router.post("/erasures", response={202: ErasureResponse})
def post_erasure(request: KeyRequest, body: ErasureRequest) -> Status[ErasureResponse]:
    """Delete everything about one end user, in the background."""
    key = request.auth
    job = erase_user(project=key.project, user_id=body.user_id, actor=key.actor)
    return Status(202, _describe(job))


@router.get("/erasures/{int:number}", response=ErasureResponse)
def get_erasure(request: KeyRequest, number: int) -> ErasureResponse:
    return _describe(get_object_or_404(request.auth.project.erasures, pk=number))
