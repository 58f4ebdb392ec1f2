"""Upkeep that the scheduler sends to a worker every few seconds."""

from collections.abc import Callable

from webapp.celery import app

_EVERY_SECONDS = 5


def periodic(function: Callable[[], None]) -> Callable[[], None]:
    """Schedule a function. It must be in an app's `tasks.py`, where Celery looks for it."""
    task = app.task(function)
    # A message expires when the next is due, so none pile up while the workers are away.
    app.add_periodic_task(_EVERY_SECONDS, task.s(), name=task.name, expires=_EVERY_SECONDS)
    return function
