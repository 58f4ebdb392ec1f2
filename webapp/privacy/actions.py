"""Sets a project's masking and retention, and starts erasures."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field

from learning.errors import UserError
from learning.formats.masking import Kind
from learning.types.json_values import storable_text
from webapp.core.jobs import ACTIVE
from webapp.privacy.models import Erasure
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.masking import stored_spellings
from webapp.traces.models import Trace

MAX_RETENTION_DAYS = 36_500
_BETWEEN_EXPIRIES = timedelta(hours=1)


class Privacy(BaseModel):
    model_config = ConfigDict(extra="forbid")

    masked: list[Kind] = Field([], description="What is masked in data that arrives from now on.")
    retention_days: int | None = Field(
        None, ge=1, le=MAX_RETENTION_DAYS, description="Null keeps all."
    )


@transaction.atomic
def set_privacy(*, project: Project, privacy: Privacy, actor: str) -> None:
    project.lock()
    project.masked = sorted(set(privacy.masked))
    project.retention_days = privacy.retention_days
    project.save(update_fields=["masked", "retention_days"])
    project.erasures.exclude(before=None).delete()
    audit(project, actor, "project.privacy", **privacy.model_dump())


def traces_older_than(project: Project, before: datetime) -> QuerySet[Trace]:
    return project.traces.filter(Q(timestamp__lt=before) | Q(changed_at__lt=before))


def count_expiring(project: Project, retention_days: int) -> int:
    """Return how many traces this retention period would delete now."""
    before = timezone.now() - timedelta(days=retention_days)
    return traces_older_than(project, before).count()


def shortens_retention(project: Project, retention_days: int | None) -> bool:
    if retention_days is None:
        return False
    return project.retention_days is None or retention_days < project.retention_days


def ids_of(project: Project, user_id: str) -> list[str]:
    """Return a user's id as it was sent, and as any masking may have stored it."""
    user_id = storable_text(user_id)
    if not user_id.strip():
        raise UserError("Give the user's id, as your app sends it.")
    return stored_spellings(project, user_id)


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
