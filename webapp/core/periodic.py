"""Upkeep that the scheduler sends to a worker every few seconds."""

import logging
from collections.abc import Callable
from functools import wraps

from django.conf import settings

from webapp.celery import app
from webapp.core.storage.errors import StoreUnavailable

logger = logging.getLogger(__name__)

_EVERY_SECONDS = 5
# Each request to a bucket is paid for.
_EVERY_SECONDS_IN_A_BUCKET = 30


def periodic(function: Callable[[], None]) -> Callable[[], None]:
    """Schedule a function. It must be in an app's `tasks.py`, where Celery looks for it."""
    _schedule(function, _EVERY_SECONDS)
    return function


def periodic_in_store(function: Callable[[], None]) -> Callable[[], None]:
    """Schedule upkeep of stored files. It misses its turn while an object store is away."""

    @wraps(function)
    def unless_away() -> None:
        try:
            function()
        except StoreUnavailable as error:
            logger.warning("%s %s waits for it.", error, function.__name__)

    _schedule(unless_away, _EVERY_SECONDS_IN_A_BUCKET if settings.STORAGE_URL else _EVERY_SECONDS)
    return function


def _schedule(function: Callable[[], None], seconds: int) -> None:
    task = app.task(function)
    # A message expires when the next is due, so none pile up while the workers are away.
    app.add_periodic_task(seconds, task.s(), name=task.name, expires=seconds)
