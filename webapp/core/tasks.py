"""The two Celery tasks behind every kind of job."""

from django.apps import apps

from webapp.celery import app
from webapp.core.jobs import Job, job_kinds
from webapp.core.periodic import periodic


@app.task
def perform_job(model_label: str, pk: int) -> None:
    kind: type[Job] = apps.get_model(model_label)
    kind.perform(pk)


@periodic
def resend_stranded_jobs() -> None:
    """Send again each job whose message was lost or whose worker has died."""
    for kind in job_kinds().values():
        kind.resend_stranded()
