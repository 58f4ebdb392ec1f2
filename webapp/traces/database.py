"""The SQL for traces that differs between SQLite and PostgreSQL.

That is lock timeouts, snapshots and bulk writes. The search index is in `search_index`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import connection, models

from learning.types.json_values import dump_json


def _on_sqlite() -> bool:
    return connection.vendor == "sqlite"


def execute(sql: str, parameters: Sequence[Any] = ()) -> list[int]:
    """Run a statement, and return the first column of its rows, if it has any."""
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        if not cursor.description:
            return []
        return [row[0] for row in cursor.fetchall()]


@contextmanager
def lock_timeout(seconds: int) -> Iterator[None]:
    """Limit how long a statement waits for a lock. Use this outside a transaction."""
    if not _on_sqlite():
        # An installation on SQLite need not spend the time to import psycopg.
        from webapp.core.postgresql.locks import local_lock_timeout

        with local_lock_timeout(1000 * seconds):
            yield
        return

    usual_seconds = connection.settings_dict["OPTIONS"].get("timeout", 0)
    execute(f"PRAGMA busy_timeout = {1000 * seconds}")
    try:
        yield
    finally:
        execute(f"PRAGMA busy_timeout = {1000 * usual_seconds}")


@contextmanager
def snapshot() -> Iterator[None]:
    """Make all reads see one moment, without making writers wait for them."""
    if _on_sqlite():
        execute("BEGIN DEFERRED")
    else:
        execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    try:
        yield
    finally:
        execute("ROLLBACK")


def reserve_ids(model: type[models.Model], count: int) -> list[int]:
    """Return primary keys for new rows, which must be inserted in the same transaction."""
    table = model._meta.db_table
    if _on_sqlite():
        last_ids = execute("SELECT seq FROM sqlite_sequence WHERE name = %s", [table])
        first_id = last_ids[0] + 1 if last_ids else 1
        return list(range(first_id, first_id + count))
    return execute(
        "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)",
        [table, count],
    )


def insert(model: type[models.Model], rows: Sequence[dict[str, Any]]) -> None:
    """Insert rows, which must all have the same keys.

    Django's `bulk_create` spends five times as long on preparing the values.
    """
    if rows:
        column_names, values = _adapted_columns(model, list(rows[0]), rows)
        insert_rows(model._meta.db_table, column_names, values)


def _adapted_columns(
    model: type[models.Model], names: list[str], rows: Sequence[dict[str, Any]]
) -> tuple[list[str], Iterable[Sequence[Any]]]:
    """Return the columns of the named fields, and each row's values as the driver takes them."""
    fields = {field.attname: field for field in model._meta.concrete_fields}
    column_names = []
    columns: list[Iterable[Any]] = []
    for name in names:
        field = fields[name]
        adapt = _value_adapter(field)
        values = [row[name] for row in rows]
        column_names.append(field.column or "")
        columns.append(map(adapt, values) if adapt else values)
    return column_names, zip(*columns, strict=True)


def _value_adapter(field: object) -> Callable[[Any], Any] | None:
    """Return the function that turns a field's values into what the driver takes, if one is due."""
    if isinstance(field, models.JSONField):
        return _encode_json
    if isinstance(field, models.DateTimeField) and _on_sqlite():
        return _encode_datetime
    return None


def _encode_json(value: Any) -> str | None:
    if value is None:
        return None
    return dump_json(value).decode()


def _encode_datetime(moment: datetime | None) -> str | None:
    if moment is None:
        return None
    # Every moment here is in UTC, which Django stores with no offset.
    return str(moment.replace(tzinfo=None))


def insert_rows(table: str, column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Insert rows whose values are already as the driver takes them."""
    columns = ", ".join(connection.ops.quote_name(name) for name in column_names)
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if _on_sqlite():
            placeholders = ", ".join(["%s"] * len(column_names))
            sql = f"INSERT INTO {table} ({columns}) VALUES ({placeholders})"
            cursor.executemany(sql, list(rows))
        else:
            with cursor.cursor.copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


def update(model: type[models.Model], rows: Sequence[dict[str, Any]]) -> None:
    """Set the given fields of each row that `id` names. All rows must have the same keys."""
    if not rows:
        return

    names = [name for name in rows[0] if name != "id"]
    column_names, values = _adapted_columns(model, [*names, "id"], rows)
    assignments = [f"{connection.ops.quote_name(name)} = %s" for name in column_names[:-1]]
    sql = f"UPDATE {model._meta.db_table} SET {', '.join(assignments)} WHERE id = %s"
    execute_many(sql, values)


def select(sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    """Run a query, and return its rows. Building a small one with the ORM takes far longer."""
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        rows: list[tuple[Any, ...]] = cursor.fetchall()
    return rows


def execute_many(sql: str, rows: Iterable[Sequence[Any]]) -> None:
    """Run a statement once for each row of parameters."""
    with connection.cursor() as cursor:
        cursor.executemany(sql, list(rows))


def sql_list(numbers: Iterable[int]) -> str:
    """Return numbers as they are written between the brackets of `IN (…)`."""
    return ",".join(str(int(number)) for number in numbers) or "NULL"
