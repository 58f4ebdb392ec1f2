import logging

from learning.errors import UserError
from webapp.celery import app
from webapp.projects.jobs import State
from webapp.releases import actions, offline
from webapp.releases.models import OfflineJob, Release, Status

logger = logging.getLogger(__name__)


@app.task
def compare_offline(job_id: int) -> None:
    job = OfflineJob.claim(job_id)
    if job is None:
        return
    try:
        with job.heartbeat():
            finding = offline.compare(job.release)
    except UserError as error:
        actions.fail_offline(job=job, error=str(error))
    except Exception as error:
        logger.exception("Release %s failed", job.release.number)
        actions.fail_offline(job=job, error=f"{type(error).__name__}: {error}")
    else:
        actions.finish_offline(job=job, finding=finding)


@app.task
def sweep() -> None:
    OfflineJob.resend_stranded()
    for job in OfflineJob.objects.filter(state=State.FAILED, release__status=Status.OFFLINE):
        actions.fail_offline(job=job, error=job.error)
    actions.gate_finished_runs()
    for release in Release.objects.filter(status=Status.LIVE):
        actions.check_live(release=release)
