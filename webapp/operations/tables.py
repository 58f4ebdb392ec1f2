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
from webapp.traces.search_terms import terms_of

_AT_ONCE = 200
_PASSING = {"operations.Process", "deployments.BuiltinServer"}


def _own_apps() -> set[str]:
    return {app.label for app in apps.get_app_configs() if app.name.startswith("webapp.")}


def _kept(registry: Apps) -> list[type[models.Model]]:
    own = (it for it in registry.get_models() if it._meta.app_label in _own_apps())
    return [it for it in own if it._meta.label not in _PASSING]


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes | memoryview) else str(value)


def dump(archive: ZipFile) -> dict[str, Any]:
    """All tables as they were at one moment."""
    counts = {}
    with database.snapshot():
        for model in _kept(apps):
            counts[label := model._meta.label] = 0
            with archive.open(f"tables/{label}.jsonl", "w", force_zip64=True) as file:
                for row in model._base_manager.order_by("pk").values().iterator(_AT_ONCE):
                    file.write(json.dumps(row, default=_as_text).encode() + b"\n")
                    counts[label] += 1
    leaves = MigrationExecutor(connection).loader.graph.leaf_nodes()
    return {"migrations": [leave for leave in leaves if leave[0] in _own_apps()], "rows": counts}


def _nodes(migrations: list[list[str]]) -> list[tuple[str, str]]:
    return [(app, name) for app, name in migrations]


def prepare(migrations: list[list[str]]) -> None:
    """Gives an empty database the tables that the backup was made from."""
    executor = MigrationExecutor(connection)
    nodes = _nodes(migrations)
    if any(node not in executor.loader.graph.nodes for node in nodes):
        raise UserError("This backup is from a later Tracewheel: upgrade first.")
    present = {"projects_project", "projects_user"} & set(connection.introspection.table_names())
    with connection.cursor() as cursor:
        for table in present:
            cursor.execute(f"SELECT 1 FROM {table} LIMIT 1")
            if cursor.fetchone():
                raise UserError(
                    "This installation is in use, and restoring never overwrites one: set "
                    "a new TRACEWHEEL_HOME, and on PostgreSQL a new DATABASE_URL."
                )
    wanted = {it for node in nodes for it in executor.loader.graph.forwards_plan(node)}
    if any(it[0] in _own_apps() for it in executor.loader.applied_migrations.keys() - wanted):
        raise UserError(
            "This backup is from an earlier Tracewheel: restore it into a database that no "
            "command has opened yet."
        )
    executor.migrate(nodes)


def _rows(archive: ZipFile, model: type[models.Model]) -> Iterator[models.Model]:
    fields = {field.attname: field for field in model._meta.concrete_fields}
    for field in fields.values():
        if isinstance(field, models.DateField):
            # These are copies of the models, and the rows keep their times.
            field.auto_now = field.auto_now_add = False
    with archive.open(f"tables/{model._meta.label}.jsonl") as file:
        for line in file:
            yield model(
                **{name: fields[name].to_python(it) for name, it in json.loads(line).items()}
            )


def load(archive: ZipFile, migrations: list[list[str]], counts: dict[str, int]) -> None:
    """The rows go in as they were, and then through any later migrations."""
    state = MigrationExecutor(connection).loader.project_state(_nodes(migrations))
    kept = [it for it in _kept(state.apps) if it._meta.label in counts]
    with transaction.atomic():
        for model in kept:
            rows = _rows(archive, model)
            while some := list(islice(rows, _AT_ONCE)):
                model._base_manager.bulk_create(some)
            if model._base_manager.count() != counts[model._meta.label]:
                raise ValueError(f"rows of {model._meta.label} are missing")
        with connection.cursor() as cursor:
            for statement in connection.ops.sequence_reset_sql(no_style(), kept):
                cursor.execute(statement)
        if current := bootstrap.is_migrated(_own_apps()):
            _index()
    call_command("migrate", verbosity=0)
    if not current:
        _index()


@transaction.atomic
def _index() -> None:
    for project in Project.objects.all():
        traces = project.traces.order_by("pk").prefetch_related("calls").iterator(_AT_ONCE)
        while some := list(islice(traces, _AT_ONCE)):
            database.index_terms(
                project.pk, {it.pk: terms_of(record_of(it), it.split) for it in some}
            )
