from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router, Status
from pydantic import BaseModel

from learning.formats.native import Name
from webapp.privacy.actions import Privacy, erase_user, set_privacy
from webapp.privacy.models import Erasure
from webapp.projects.access import KeyRequest

router = Router(tags=["customer data"])


class ErasureRequest(BaseModel):
    user_id: Name


def _shown(job: Erasure) -> dict[str, Any]:
    fields = ["id", "state", "error", "traces", "checks", "adapters", "cancelled_run"]
    return model_to_dict(job, fields)


@router.get("/privacy", response=Privacy)
def get_privacy(request: KeyRequest) -> Privacy:
    project = request.auth.project
    return Privacy(masked=project.masked, retention_days=project.retention_days)


@router.put("/privacy", response=Privacy)
def put_privacy(request: KeyRequest, body: Privacy) -> Privacy:
    set_privacy(project=request.auth.project, privacy=body, actor=request.auth.actor)
    return get_privacy(request)


@router.post("/erasures", response={202: dict[str, Any]})
def post_erasure(request: KeyRequest, body: ErasureRequest) -> Status[dict[str, Any]]:
    """Deletes everything about one end user, in the background."""
    key = request.auth
    return Status(
        202, _shown(erase_user(project=key.project, user_id=body.user_id, actor=key.actor))
    )


@router.get("/erasures/{int:number}")
def get_erasure(request: KeyRequest, number: int) -> dict[str, Any]:
    """`adapters` names the candidates that were trained on the user's data."""
    return _shown(get_object_or_404(request.auth.project.erasures, pk=number))
