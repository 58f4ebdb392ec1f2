"""Failed jobs, and how each kind is tried again."""

from functools import reduce
from typing import Any, cast

from django.db import IntegrityError, transaction

from webapp.core.errors import Conflict
from webapp.core.jobs import Job, State, job_kinds
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.traces.models import ImportJob
from webapp.training.actions import start_run
from webapp.training.models import Run
from webapp.training.requests import RunRequest

_OWNERS = ("upload", "rule", "experiment", "release", "project")


def project_of(job: Job) -> Project:
    project: Any = reduce(lambda it, name: getattr(it, name, it), _OWNERS, job)
    return cast(Project, project)


def failed_jobs(most: int = 100) -> list[tuple[str, Project, Job]]:
    """The latest first."""
    found = [
        job
        for kind in job_kinds().values()
        for job in kind._default_manager.filter(state=State.FAILED).order_by("-pk")[:most]
    ]
    found.sort(key=lambda job: job.heartbeat_at, reverse=True)
    return [(type(job).__name__, project_of(job), job) for job in found[:most]]


@transaction.atomic
def retry_job(*, job: Job, actor: str) -> None:
    """A failed run or release stays on record, and a new one takes its place."""
    (project := project_of(job)).lock()
    job.refresh_from_db()
    if job.state != State.FAILED:
        raise Conflict("This job has been sent again already.")
    if isinstance(job, Run):
        same = {"config": job.config, "teacher": job.teacher, "gate": job.for_gate}
        same |= {"own_loop": job.own_loop}
        start_run(
            project=project, asked=RunRequest.model_validate(same), actor=actor, parent=job.parent
        )
    elif isinstance(job, OfflineJob):
        open_release(challenger=job.release.challenger, actor=actor)
    elif isinstance(job, ImportJob) and not job.upload.path.exists():
        raise Conflict("The file is no longer kept: upload it again.")
    else:
        try:
            job.start_again()
        except IntegrityError as error:
            raise Conflict("A newer job has taken this one's place.") from error
    audit(project, actor, "job.retry", job=type(job).__name__, id=job.pk)
