"""Failed jobs, and how each kind is tried again."""

from typing import cast

from django.db import IntegrityError, transaction

from webapp.core.errors import Conflict
from webapp.core.jobs import Job, State, job_kinds
from webapp.core.storage.files import store
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.traces.models import ImportJob
from webapp.training.actions import start_run
from webapp.training.models import Run
from webapp.training.requests import RunRequest

# Following those of these relations that a job has, in this order, leads to its project.
_OWNERS = ("upload", "rule", "experiment", "release", "project")


def project_of(job: Job) -> Project:
    owner: object = job
    for relation in _OWNERS:
        owner = getattr(owner, relation, owner)
    return cast(Project, owner)


def failed_jobs(limit: int = 100) -> list[tuple[str, Project, Job]]:
    """Return each failed job with its kind and its project, the latest first."""
    jobs: list[Job] = []
    for kind in job_kinds().values():
        jobs += kind._default_manager.filter(state=State.FAILED).order_by("-pk")[:limit]
    jobs.sort(key=lambda job: job.heartbeat_at, reverse=True)
    return [(type(job).__name__, project_of(job), job) for job in jobs[:limit]]


@transaction.atomic
def retry_job(*, job: Job, actor: str) -> None:
    """Try a failed job again. A failed run or release stays on record beside its new one."""
    project = project_of(job)
    project.lock()
    job.refresh_from_db()
    if job.state != State.FAILED:
        raise Conflict("This job has been sent again already.")
    if isinstance(job, Run):
        request = RunRequest(
            config=job.config,
            teacher=job.teacher,
            filter=job.filter,
            gate=job.for_gate,
            own_loop=job.own_loop,
        )
        start_run(project=project, run_request=request, actor=actor, parent=job.parent)
    elif isinstance(job, OfflineJob):
        release = job.release
        open_release(challenger=release.challenger, offline_only=release.offline_only, actor=actor)
    elif isinstance(job, ImportJob) and not store().exists(job.upload.file_name):
        raise Conflict("The file is no longer kept: upload it again.")
    else:
        try:
            job.start_again()
        except IntegrityError as error:
            raise Conflict("A newer job has taken this one's place.") from error
    audit(project, actor, "job.retry", job=type(job).__name__, id=job.pk)
