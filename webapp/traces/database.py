"""The SQL for traces that differs between SQLite and PostgreSQL.

That is lock timeouts, snapshots, bulk writes and the search index.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import connection, models

from learning.types.json_values import dump_json

# PostgreSQL's inverted index gives its matches in no order. Each block of this many traces shares
# a term, so that a page sorts one block's matches and not a million. Part of the stored format.
_BLOCK_SIZE = 1 << 14
_POSTGRES_TERMS = "string_to_array(terms, ' ')"
_MAX_TERM_LENGTH = 200

Terms = list[list[str]]
"""A trace must have one term from each of these lists. No term holds ASCII punctuation."""


def _on_sqlite() -> bool:
    return connection.vendor == "sqlite"


def _execute(sql: str, parameters: Sequence[Any] = ()) -> list[int]:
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
    _execute(f"PRAGMA busy_timeout = {1000 * seconds}")
    try:
        yield
    finally:
        _execute(f"PRAGMA busy_timeout = {1000 * usual_seconds}")


@contextmanager
def snapshot() -> Iterator[None]:
    """Make all reads see one moment, without making writers wait for them."""
    if _on_sqlite():
        _execute("BEGIN DEFERRED")
    else:
        _execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    try:
        yield
    finally:
        _execute("ROLLBACK")


def reserve_ids(model: type[models.Model], count: int) -> list[int]:
    """Return primary keys for new rows, which must be inserted in the same transaction."""
    table = model._meta.db_table
    if _on_sqlite():
        last_ids = _execute("SELECT seq FROM sqlite_sequence WHERE name = %s", [table])
        first_id = last_ids[0] + 1 if last_ids else 1
        return list(range(first_id, first_id + count))
    return _execute(
        "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)",
        [table, count],
    )


def insert(model: type[models.Model], rows: Sequence[dict[str, Any]]) -> None:
    """Insert rows, which must all have the same keys.

    Django's `bulk_create` spends five times as long on preparing the values.
    """
    if rows:
        column_names, values = _adapted_columns(model, list(rows[0]), rows)
        _insert_rows(model._meta.db_table, column_names, values)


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


def _insert_rows(table: str, column_names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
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


def append_to_array(
    model: type[models.Model], array_name: str, rows: Sequence[dict[str, Any]]
) -> None:
    """Append to the JSON array of each row that `id` names, and set the row's other given fields.

    Both the stored and the given array must end in an object. All rows must have the same keys.
    """
    if not rows:
        return

    names = [name for name in rows[0] if name != "id"]
    column_names, values = _adapted_columns(model, [*names, "id"], rows)
    assignments = []
    for name, column_name in zip(names, column_names, strict=False):
        column = connection.ops.quote_name(column_name)
        if name != array_name:
            assignments.append(f"{column} = %s")
        elif _on_sqlite():
            assignments.append(f"{column} = rtrim({column}, ']') || ',' || substr(%s, 2)")
        else:
            assignments.append(f"{column} = {column} || %s::jsonb")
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


def index_terms(project_pk: int, terms: dict[int, str]) -> None:
    """Replace traces' search terms. `terms` gives each trace's, with spaces between them."""
    delete_terms(terms)
    on_sqlite = _on_sqlite()
    rows = []
    for pk, trace_terms in sorted(terms.items()):
        text = f"{_scope_term(project_pk, pk)} {trace_terms}"
        rows.append((pk, text if on_sqlite else _distinct_terms(text)))
    _insert_rows("traces_search", ["rowid", "terms"], rows)
    if on_sqlite:
        _insert_rows("traces_terms", ["rowid", "terms"], rows)


def add_terms(terms: dict[int, str]) -> None:
    """Add search terms to traces that have some already."""
    table = "traces_terms" if _on_sqlite() else "traces_search"
    stored_rows = select(
        f"SELECT rowid, terms FROM {table} WHERE rowid IN ({_sql_list(terms)}) ORDER BY rowid"
    )

    rows = []
    for pk, stored_terms in stored_rows:
        text = terms[pk] if _on_sqlite() else _distinct_terms(terms[pk])
        if new_terms := set(text.split()).difference(stored_terms.split()):
            rows.append((" ".join(new_terms), pk))
    execute_many(f"UPDATE {table} SET terms = terms || ' ' || %s WHERE rowid = %s", rows)
    if _on_sqlite():
        # FTS5 adds these to what it has for the row. To delete a row, it reads `traces_terms`.
        _insert_rows("traces_search", ["terms", "rowid"], rows)


def _distinct_terms(text: str) -> str:
    terms = set(text.split())
    if max(map(len, terms)) > _MAX_TERM_LENGTH:
        terms = {term[:_MAX_TERM_LENGTH] for term in terms}
    return " ".join(terms)


def delete_terms(trace_pks: Collection[int]) -> None:
    """Remove traces from the search index."""
    pk_list = _sql_list(trace_pks)
    _execute(f"DELETE FROM traces_search WHERE rowid IN ({pk_list})")
    if _on_sqlite():
        _execute(f"DELETE FROM traces_terms WHERE rowid IN ({pk_list})")


def _scope_term(project_pk: int, trace_pk: int) -> str:
    """Return the term that names a trace's project and, on PostgreSQL, its block."""
    if _on_sqlite():
        return f"¶{project_pk}"
    return f"¶{project_pk}r{trace_pk // _BLOCK_SIZE}"


def _sql_list(numbers: Iterable[int]) -> str:
    return ",".join(str(int(number)) for number in numbers) or "NULL"


def _terms_condition(terms: Terms) -> tuple[str, list[Any]]:
    """Return the SQL condition that a trace has these terms, and its parameters."""
    if _on_sqlite():
        clauses = []
        for alternatives in terms:
            quoted = [f'"{term}"' for term in alternatives]
            clauses.append("(" + " OR ".join(quoted) + ")")
        return "traces_search MATCH %s", [" AND ".join(clauses)]

    clauses = []
    parameters = []
    for alternatives in terms:
        clauses.append(f"{_POSTGRES_TERMS} && %s::text[]")
        parameters.append([term[:_MAX_TERM_LENGTH] for term in alternatives])
    return " AND ".join(clauses), parameters


def search_by_terms(
    project_pk: int,
    terms: Terms,
    *,
    low: int,
    high: int,
    limit: int,
    descending: bool,
) -> list[int]:
    """Return the first `limit` primary keys from `low` to `high` whose traces have these terms."""
    if _on_sqlite():
        pk_column = "rowid"
        blocks = range(1)
    else:
        # "+ 0" keeps the planner from walking the primary key in search of a rare word.
        pk_column = "rowid + 0"
        blocks = range(low // _BLOCK_SIZE, high // _BLOCK_SIZE + 1)
    if descending:
        blocks = blocks[::-1]
    direction = "DESC" if descending else "ASC"

    pks: list[int] = []
    for block in blocks:
        scope = _scope_term(project_pk, block * _BLOCK_SIZE)
        condition, parameters = _terms_condition([*terms, [scope]])
        pks += _execute(
            f"SELECT rowid FROM traces_search WHERE {condition} "
            f"AND {pk_column} BETWEEN %s AND %s "
            f"ORDER BY {pk_column} {direction} LIMIT %s",
            [*parameters, low, high, limit - len(pks)],
        )
        if len(pks) == limit:
            break
    return pks


def filter_by_terms(terms: Terms, trace_pks: Collection[int]) -> list[int]:
    """Return those of the primary keys whose traces have these terms."""
    condition, parameters = _terms_condition(terms)
    if not _on_sqlite():
        # This keeps the planner from reading every trace that has a common word.
        condition = f"({condition}) IS TRUE"
    return _execute(
        f"SELECT rowid FROM traces_search WHERE rowid IN ({_sql_list(trace_pks)}) AND {condition}",
        parameters,
    )
