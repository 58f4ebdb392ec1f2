"""What every app's responses share."""

from typing import Any, Self

from pydantic import Field

from learning.types.records import Record
from webapp.core.jobs import Job, State


class Empty(Record):
    """An empty object."""


class JobResponse(Record):
    """A background job. Ask for it again while its state is queued or running."""

    id: int
    state: State
    error: str = Field(description="Why it failed, if it did.")

    @classmethod
    def of(cls, job: Job, **own_fields: Any) -> Self:
        """Describe a job. `own_fields` are those that the subclass adds."""
        return cls(id=job.pk, state=State(job.state), error=job.error, **own_fields)
