"""Gets Django ready in a process that is started by hand."""

import gc
import os

import django
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from learning.errors import UserError


def set_up_django() -> None:
    # Not setdefault: the shell may belong to another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "webapp.settings"
    django.setup()


def migrate() -> None:
    with FileLock(settings.HOME / "migrate.lock"):
        try:
            executor = MigrationExecutor(connection)
        except OperationalError as error:
            cause = str(error).strip().split("\n")[0]
            raise UserError(
                f"Cannot open the database ({cause}): check DATABASE_URL or TRACEWHEEL_HOME."
            ) from error
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            call_command("migrate", verbosity=0)


def prepare() -> None:
    set_up_django()
    migrate()


def calm_the_collector() -> None:
    """A batch of traces is many short-lived objects, which set off full collections by default."""
    gc.freeze()
    gc.set_threshold(100_000)
