"""Sets a project's masking and retention, and starts erasures."""

from datetime import timedelta
from typing import get_args

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field

from learning.errors import UserError
from learning.formats.masking import Kind
from learning.types.json_values import storable_text
from webapp.core.jobs import ACTIVE
from webapp.privacy.models import Erasure
from webapp.projects.actions import audit
from webapp.projects.models import Project, masker_of

_BETWEEN_EXPIRIES = timedelta(hours=1)


class Privacy(BaseModel):
    model_config = ConfigDict(extra="forbid")

    masked: list[Kind] = Field([], description="What is masked in data that arrives from now on.")
    retention_days: int | None = Field(None, ge=1, le=36_500, description="Null keeps all.")


@transaction.atomic
def set_privacy(*, project: Project, privacy: Privacy, actor: str) -> None:
    project.lock()
    project.masked = sorted(set(privacy.masked))
    project.retention_days = privacy.retention_days
    project.save(update_fields=["masked", "retention_days"])
    project.erasures.exclude(before=None).delete()
    audit(project, actor, "project.privacy", **privacy.model_dump())


def ids_of(project: Project, user_id: str) -> list[str]:
    """Return a user's id as it was sent, and as any masking may have stored it."""
    user_id = storable_text(user_id)
    if not user_id.strip():
        raise UserError("Give the user's id, as your app sends it.")
    mask_everything = masker_of(project.pk, get_args(Kind))
    return sorted({user_id, mask_everything.text(user_id), project.masker.text(user_id)})


@transaction.atomic
def erase_user(*, project: Project, user_id: str, actor: str) -> Erasure:
    """Start erasing an end user's data, unless that is under way already."""
    project.lock()
    ids = ids_of(project, user_id)
    for job in project.erasures.filter(state__in=ACTIVE):
        if job.subject.get("ids") == ids:
            return job
    job = project.erasures.create(author=actor, subject={"ids": ids})
    audit(project, actor, "user.erase", erasure=job.pk)
    job.send()
    return job


@transaction.atomic
def expire_when_due(*, project: Project) -> None:
    """Start deleting what is older than the retention period, at most once an hour."""
    project.lock()
    project.refresh_from_db()
    if not project.retention_days:
        return

    now = timezone.now()
    expiries = project.erasures.exclude(before=None)
    latest = expiries.first()
    if latest and (latest.active or latest.created_at > now - _BETWEEN_EXPIRIES):
        return
    expiries.delete()
    before = now - timedelta(days=project.retention_days)
    project.erasures.create(author="the retention period", before=before).send()
