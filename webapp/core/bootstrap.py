"""Sets Django up and migrates the database, for processes that `manage.py` does not start."""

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
from learning.start_up import long_lived_objects

_MIGRATION_LOCK = 0x7472616365


def set_up_django() -> None:
    # An inherited value is replaced, since the shell may belong to another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    with long_lived_objects():
        django.setup()


def connect() -> None:
    """Open the database, or say in one sentence why it cannot be opened."""
    try:
        connection.ensure_connection()
    except OperationalError as error:
        cause = str(error).strip().split("\n")[0]
        raise UserError(
            f"Cannot open the database ({cause}): check DATABASE_URL or TRACEWHEEL_HOME."
        ) from error


def is_migrated(only_apps: Collection[str] = ()) -> bool:
    """Say whether every migration has been applied, of those apps or else of all."""
    executor = MigrationExecutor(connection)
    leaves = executor.loader.graph.leaf_nodes()
    if only_apps:
        leaves = [(app, name) for app, name in leaves if app in only_apps]
    return not executor.migration_plan(leaves)


def has_later_migrations() -> bool:
    """Say whether a later release than this one has migrated the database."""
    loader = MigrationExecutor(connection).loader
    last_known = dict(loader.graph.leaf_nodes())
    return any(name > last_known.get(app, name) for app, name in loader.applied_migrations)


@contextmanager
def migration_lock() -> Iterator[None]:
    """Hold the right to migrate, since processes on several machines may start at once."""
    with FileLock(settings.HOME / "migrate.lock"):
        connect()
        if connection.vendor != "postgresql":
            yield
            return
        # An installation on SQLite need not spend the time to import psycopg.
        from webapp.core.postgresql.locks import long_lock

        with long_lock(_MIGRATION_LOCK):
            yield


def migrate() -> None:
    with migration_lock():
        if not is_migrated():
            call_command("migrate", verbosity=0)


def prepare() -> None:
    """Set Django up, and bring the database up to date."""
    set_up_django()
    migrate()


def tune_garbage_collector() -> None:
    """Collect less often, since migrations and batches of traces make many short-lived objects."""
    gc.freeze()
    gc.set_threshold(100_000)
