"""The Celery app. It finds the tasks in each Django app's `tasks.py`."""

import os

from celery import Celery
from celery.signals import setup_logging

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")
# Django's checks would load every view, which a worker has no use for.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

app = Celery("tracewheel")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()


@setup_logging.connect
def keep_djangos_logging(**_: object) -> None:
    """Do nothing: Celery leaves logging alone once this signal has a receiver."""
