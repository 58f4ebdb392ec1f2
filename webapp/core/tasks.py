"""The two Celery tasks behind every kind of job."""

import logging

from django.apps import apps
from django.db import InterfaceError, OperationalError

from webapp.celery import app
from webapp.core.jobs import Job, job_kinds
from webapp.core.periodic import periodic

logger = logging.getLogger(__name__)


@app.task
def perform_job(model_label: str, pk: int) -> None:
    kind: type[Job] = apps.get_model(model_label)
    kind.perform(pk)


@periodic
def resend_stranded_jobs() -> None:
    """Send again each job whose message was lost or whose worker has died."""
    for kind in job_kinds().values():
        try:
            kind.resend_stranded()
        except (OperationalError, InterfaceError):
            raise
        except Exception:
            # A fault in one kind of job must not strand all the kinds after it.
            logger.exception("Stranded jobs of the kind %s were not sent again", kind.__name__)
