"""Starts the jobs that ask a candidate and score it with the current rubric."""

from typing import Any, TypeVar

from django.db.models import QuerySet

from learning.types.json_values import storable
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE
from webapp.deployments.models import Candidate
from webapp.evals.models import CandidateJob
from webapp.rubrics.models import current_rubric

_Job = TypeVar("_Job", bound=CandidateJob)


def start_candidate_job(kind: type[_Job], candidate: Candidate, actor: str, **fields: Any) -> _Job:
    """Create a job of this kind with its own `fields`, and queue it."""
    project = candidate.project
    job = kind._default_manager.create(
        project=project,
        candidate=candidate,
        rubric_version=current_rubric(project),
        author=actor,
        **storable(fields, set()),
    )
    job.send()
    return job


def refuse_if_active(jobs: QuerySet[Any], what: str) -> None:
    """Raise `Conflict` if one of the jobs is active. `what` names it in the message."""
    if jobs.filter(state__in=ACTIVE).exists():
        raise Conflict(f"{what} is under way: wait for it, or cancel it.")
