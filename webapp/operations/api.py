"""The API's routes for failed jobs, which take a key for the installation."""

from datetime import datetime

from ninja import Router
from ninja.errors import HttpError

from learning.types.records import Record
from webapp.core.jobs import job_kinds
from webapp.core.responses import Empty, JobResponse
from webapp.operations.failed_jobs import failed_jobs, retry_job
from webapp.projects.access import InstallationKeyAuth, InstallationRequest

router = Router(tags=["installation"], auth=InstallationKeyAuth())


class FailedJobResponse(JobResponse):
    kind: str
    project: str
    failed_at: datetime


class FailedJobList(Record):
    items: list[FailedJobResponse]


@router.get("/failed-jobs", response=FailedJobList)
def list_failed_jobs(request: InstallationRequest) -> FailedJobList:
    """List the latest 100 failed jobs of all projects, the latest first."""
    items = [
        FailedJobResponse.of(job, kind=kind, project=project.name, failed_at=job.heartbeat_at)
        for kind, project, job in failed_jobs()
    ]
    return FailedJobList(items=items)


@router.post("/failed-jobs/{slug:kind}/{int:pk}/retry", response=Empty)
def post_retry(request: InstallationRequest, kind: str, pk: int) -> Empty:
    """Try a failed job again. A run or a release gets a new number."""
    model = job_kinds().get(kind)
    job = model._default_manager.filter(pk=pk).first() if model else None
    if job is None:
        raise HttpError(404, "There is no job of that kind with that id.")
    retry_job(job=job, actor=request.auth.actor)
    return Empty()
