"""The two Celery tasks behind every kind of job, and the start of a process's alive file."""

import logging

from celery.signals import beat_init, worker_ready
from django.apps import apps
from django.conf import settings
from django.db import InterfaceError, OperationalError

from webapp.celery import app
from webapp.core.alive_file import keep_touching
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


@worker_ready.connect
@beat_init.connect
def show_signs_of_life(**_: object) -> None:
    if settings.ALIVE_FILE:
        keep_touching(settings.ALIVE_FILE)
