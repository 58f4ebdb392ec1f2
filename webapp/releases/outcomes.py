"""Stores what came of a session, such as a purchase, as the app reports it."""

from django.db import transaction
from pydantic import BaseModel, Field

from learning.formats.native import Name
from webapp.core.errors import Conflict
from webapp.projects.models import Project

_MAX_SESSION_ID_LENGTH = 200


class OutcomeRecord(BaseModel):
    session_id: Name = Field(min_length=1)
    name: str = Field(min_length=1, max_length=60)
    value: float = Field(1, ge=0, le=1, description="True and false are 1 and 0.")


@transaction.atomic
def add_outcome(*, project: Project, record: OutcomeRecord) -> bool:
    """Store an outcome, and say whether it is new. It may arrive before its session's calls."""
    project.lock()
    outcome, is_new = project.outcomes.get_or_create(
        name=record.name,
        session_id=project.masker.text(record.session_id)[:_MAX_SESSION_ID_LENGTH],
        defaults={"value": record.value},
    )
    if outcome.value != record.value:
        raise Conflict(f"This session's outcome {record.name} is already {outcome.value:g}.")
    return is_new
