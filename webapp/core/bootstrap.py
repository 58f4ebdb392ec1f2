"""Gets Django ready in a process that is started by hand."""

import gc
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import django
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from learning.errors import UserError

_MIGRATION_LOCK = 0x7472616365


def set_up_django() -> None:
    # Not setdefault: the shell may belong to another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    django.setup()


def connect() -> None:
    try:
        connection.ensure_connection()
    except OperationalError as error:
        cause = str(error).strip().split("\n")[0]
        raise UserError(
            f"Cannot open the database ({cause}): check DATABASE_URL or TRACEWHEEL_HOME."
        ) from error


def is_migrated(only_apps: Collection[str] = ()) -> bool:
    executor = MigrationExecutor(connection)
    leaves = executor.loader.graph.leaf_nodes()
    return not executor.migration_plan(
        [leave for leave in leaves if leave[0] in only_apps or not only_apps]
    )


@contextmanager
def sole_migrator() -> Iterator[None]:
    """Processes on several machines may start at once."""
    with FileLock(settings.HOME / "migrate.lock"):
        connect()
        if connection.vendor != "postgresql":
            yield
            return
        with connection.cursor() as cursor:
            cursor.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
            try:
                yield
            finally:
                cursor.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])


def migrate() -> None:
    with sole_migrator():
        if not is_migrated():
            call_command("migrate", verbosity=0)


def prepare() -> None:
    set_up_django()
    migrate()


def tune_garbage_collector() -> None:
    """A batch of traces is many short-lived objects, which set off full collections by default."""
    gc.freeze()
    gc.set_threshold(100_000)
