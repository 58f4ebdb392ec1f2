"""The API's routes for masking, retention and erasure."""

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router, Status
from pydantic import BaseModel, Field

from learning.formats.native import Name
from learning.types.records import Record
from webapp.core.jobs import State
from webapp.privacy.actions import Privacy, erase_user, set_privacy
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


def _describe(job: Erasure) -> ErasureResponse:
    return ErasureResponse(**model_to_dict(job, ErasureResponse.model_fields))


@router.get("/privacy", response=Privacy)
def get_privacy(request: KeyRequest) -> Privacy:
    project = request.auth.project
    return Privacy(masked=project.masked, retention_days=project.retention_days)


@router.put("/privacy", response=Privacy)
def put_privacy(request: KeyRequest, body: Privacy) -> Privacy:
    set_privacy(project=request.auth.project, privacy=body, actor=request.auth.actor)
    return get_privacy(request)


@router.post("/erasures", response={202: ErasureResponse})
def post_erasure(request: KeyRequest, body: ErasureRequest) -> Status[ErasureResponse]:
    """Delete everything about one end user, in the background."""
    key = request.auth
    job = erase_user(project=key.project, user_id=body.user_id, actor=key.actor)
    return Status(202, _describe(job))


@router.get("/erasures/{int:number}", response=ErasureResponse)
def get_erasure(request: KeyRequest, number: int) -> ErasureResponse:
    return _describe(get_object_or_404(request.auth.project.erasures, pk=number))
