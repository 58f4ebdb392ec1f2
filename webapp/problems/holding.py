"""Lets a job write only while it is held, so that a cancelled or restarted one stores nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction

from webapp.core.jobs import JobLost
from webapp.problems.models import FixJob, ProblemSearch


@contextmanager
def holding(job: ProblemSearch | FixJob) -> Iterator[None]:
    """Open a transaction under the project's lock. Raise `JobLost` if the job is not held."""
    with transaction.atomic():
        job.project.lock()
        if not job.update_if_held():
            raise JobLost
        yield
