"""Copies rows out of one database and into another, which may be of the other kind."""

import base64
import json
from collections.abc import Iterator
from itertools import islice
from typing import Any
from zipfile import ZipFile

from django.apps import apps
from django.apps.registry import Apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, models, transaction
from django.db.migrations.executor import MigrationExecutor

from learning.errors import UserError
from webapp.core import bootstrap
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.records import record_of
from webapp.traces.search_index import search_index
from webapp.traces.search_terms import terms_of

_BATCH_SIZE = 200
_NOT_BACKED_UP = {
    "operations.Process",
    "operations.Installation",
    "deployments.BuiltinServer",
    # Each trace is written with all its messages.
    "traces.AppendedMessage",
}


def _own_apps() -> set[str]:
    return {app.label for app in apps.get_app_configs() if app.name.startswith("webapp.")}


def _backed_up_models(registry: Apps) -> list[type[models.Model]]:
    return [
        model
        for model in registry.get_models()
        if model._meta.app_label in _own_apps() and model._meta.label not in _NOT_BACKED_UP
    ]


def _as_text(value: object) -> str:
    """Write a value that JSON lacks in the form that its field's `to_python` reads."""
    if isinstance(value, bytes | memoryview):
        return base64.b64encode(value).decode()
    return str(value)


def dump(archive: ZipFile) -> dict[str, Any]:
    """Write all tables as they were at one moment, and return their part of the manifest."""
    counts = {}
    with database.snapshot():
        for model in _backed_up_models(apps):
            label = model._meta.label
            counts[label] = 0
            with archive.open(f"tables/{label}.jsonl", "w", force_zip64=True) as file:
                for row in model._base_manager.order_by("pk").values().iterator(_BATCH_SIZE):
                    file.write(json.dumps(row, default=_as_text).encode() + b"\n")
                    counts[label] += 1
    leaves = MigrationExecutor(connection).loader.graph.leaf_nodes()
    migrations = [(app, name) for app, name in leaves if app in _own_apps()]
    return {"migrations": migrations, "rows": counts}


def _nodes(migrations: list[list[str]]) -> list[tuple[str, str]]:
    return [(app, name) for app, name in migrations]


def prepare(migrations: list[list[str]]) -> None:
    """Give an empty database the tables that the backup was made from."""
    executor = MigrationExecutor(connection)
    graph = executor.loader.graph
    nodes = _nodes(migrations)
    if any(node not in graph.nodes for node in nodes):
        raise UserError("This backup is from a later Tracewheel: upgrade first.")
    _refuse_if_in_use()

    in_backup = set()
    for node in nodes:
        in_backup.update(graph.forwards_plan(node))
    applied_since = executor.loader.applied_migrations.keys() - in_backup
    if any(app in _own_apps() for app, _ in applied_since):
        raise UserError(
            "This backup is from an earlier Tracewheel: restore it into a database that no "
            "command has opened yet."
        )
    executor.migrate(nodes)


def _refuse_if_in_use() -> None:
    tables = {"projects_project", "projects_user"} & set(connection.introspection.table_names())
    with connection.cursor() as cursor:
        for table in tables:
            cursor.execute(f"SELECT 1 FROM {table} LIMIT 1")
            if cursor.fetchone():
                raise UserError(
                    "This installation is in use, and restoring never overwrites one: set "
                    "a new TRACEWHEEL_HOME, and on PostgreSQL a new DATABASE_URL."
                )


def _rows(archive: ZipFile, model: type[models.Model]) -> Iterator[models.Model]:
    fields = {field.attname: field for field in model._meta.concrete_fields}
    for field in fields.values():
        if isinstance(field, models.DateField):
            # These are copies of the models, and the rows keep their times.
            field.auto_now = field.auto_now_add = False
    with archive.open(f"tables/{model._meta.label}.jsonl") as file:
        for line in file:
            row = json.loads(line)
            values = {name: fields[name].to_python(value) for name, value in row.items()}
            yield model(**values)


def load(archive: ZipFile, migrations: list[list[str]], counts: dict[str, int]) -> None:
    """Insert the rows as they were, and then take them through any later migrations."""
    state = MigrationExecutor(connection).loader.project_state(_nodes(migrations))
    loaded_models = [
        model for model in _backed_up_models(state.apps) if model._meta.label in counts
    ]
    with transaction.atomic():
        for model in loaded_models:
            rows = _rows(archive, model)
            while batch := list(islice(rows, _BATCH_SIZE)):
                model._base_manager.bulk_create(batch)
            if model._base_manager.count() != counts[model._meta.label]:
                raise ValueError(f"rows of {model._meta.label} are missing")
        with connection.cursor() as cursor:
            for statement in connection.ops.sequence_reset_sql(no_style(), loaded_models):
                cursor.execute(statement)
        if is_current := bootstrap.is_migrated(_own_apps()):
            _rebuild_search_index()
    call_command("migrate", verbosity=0)
    if not is_current:
        _rebuild_search_index()


@transaction.atomic
def _rebuild_search_index() -> None:
    for project in Project.objects.all():
        traces = project.traces.order_by("pk").prefetch_related("calls").iterator(_BATCH_SIZE)
        while batch := list(islice(traces, _BATCH_SIZE)):
            terms = {trace.pk: terms_of(record_of(trace), trace.split) for trace in batch}
            search_index().replace(project.pk, terms)
