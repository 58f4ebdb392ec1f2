"""Changes stored rows in short transactions, so that an erasure never holds up other writers.

Whatever takes long, such as finding the rows, is done before the lock is taken.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from django.db.models import Model, QuerySet

from webapp.projects.models import Project

SMALL_ROWS_PER_WRITE = 1000
LARGE_ROWS_PER_WRITE = 25


@contextmanager
def short_write(project: Project) -> Iterator[None]:
    """Hold the project's lock for one transaction, and then leave it free for as long."""
    with transaction.atomic():
        project.lock()
        started = time.monotonic()
        yield
    # SQLite's writers poll for the lock, and would never find it free without this pause.
    time.sleep(time.monotonic() - started)


def slices(keys: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    """Cut primary keys into batches of at most this size."""
    for start in range(0, len(keys), size):
        yield keys[start : start + size]


def delete_rows(project: Project, rows: "QuerySet[Any]", batch_size: int) -> int:
    """Delete the rows a batch at a time, and return how many there were."""
    return delete_keys(project, rows.model, list(rows.values_list("pk", flat=True)), batch_size)


def delete_keys(project: Project, model: type[Model], pks: Sequence[int], batch_size: int) -> int:
    """Delete the rows with these primary keys a batch at a time, and return their number."""
    for batch in slices(pks, batch_size):
        with short_write(project):
            model._base_manager.filter(pk__in=batch).delete()
    return len(pks)


def update_rows(project: Project, rows: "QuerySet[Any]", **fields: Any) -> None:
    """Set these fields of the rows, a batch at a time."""
    pks = list(rows.values_list("pk", flat=True))
    for batch in slices(pks, SMALL_ROWS_PER_WRITE):
        with short_write(project):
            rows.model._base_manager.filter(pk__in=batch).update(**fields)


def rewrite(
    project: Project, rows: "QuerySet[Any]", field: str, change: Callable[[Any], Any]
) -> None:
    """Replace the field's value by `change` of it, in each row where that makes a difference.

    An empty value, such as the findings of a job that has not ended, is left alone.
    """
    stored = rows.values_list("pk", field).iterator(LARGE_ROWS_PER_WRITE)
    pks = [pk for pk, value in stored if value and change(value) != value]
    for pk in pks:
        with short_write(project):
            # It is read again, since it may have changed meanwhile.
            row = rows.model._base_manager.filter(pk=pk)
            if value := row.values_list(field, flat=True).first():
                row.update(**{field: change(value)})
