"""All that differs between SQLite and PostgreSQL: bulk inserts, snapshots and search."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connection, models

from learning.types.json_values import dump_json

# PostgreSQL's inverted index gives its matches in no order. Each run of this many traces shares a
# term, so that a page sorts one run's matches and not a million. Part of the stored format.
_RUN = 1 << 14
_TERMS = "string_to_array(terms, ' ')"
_LONGEST_TERM = 200
Terms = list[list[str]]
"""A trace must have one term from each of these lists. No term holds ASCII punctuation."""


def _on_sqlite() -> bool:
    return connection.vendor == "sqlite"


def _query(sql: str, *parameters: Any) -> list[int]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return [row[0] for row in cursor.fetchall()] if cursor.description else []


@contextmanager
def waiting_at_most(seconds: int) -> Iterator[None]:
    """For a lock. Use it outside a transaction."""
    usual = 1000 * connection.settings_dict["OPTIONS"].get("timeout", 0)
    setting = "PRAGMA busy_timeout = {}" if _on_sqlite() else "SET lock_timeout = {}"
    _query(setting.format(1000 * seconds))
    try:
        yield
    finally:
        _query(setting.format(usual))


@contextmanager
def snapshot() -> Iterator[None]:
    """Reads see one moment, and writers do not wait for them."""
    _query("BEGIN DEFERRED" if _on_sqlite() else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    try:
        yield
    finally:
        _query("ROLLBACK")


def reserve_ids(model: type[models.Model], count: int) -> list[int]:
    """Use them in the same transaction."""
    table = model._meta.db_table
    if _on_sqlite():
        [last] = _query("SELECT seq FROM sqlite_sequence WHERE name = %s", table) or [0]
        return list(range(last + 1, last + 1 + count))
    sql = "SELECT nextval(pg_get_serial_sequence(%s, 'id')) FROM generate_series(1, %s)"
    return _query(sql, table, count)


def insert(model: type[models.Model], rows: Sequence[dict[str, Any]]) -> None:
    """`bulk_create` spends five times as long on preparing values. Rows have the same keys."""
    if not rows:
        return
    names = list(rows[0])
    columns = []
    for name in names:
        adapt = _adapter(model._meta.get_field(name))
        column = [row[name] for row in rows]
        columns.append(map(adapt, column) if adapt else column)
    column_of = {field.attname: field.column or "" for field in model._meta.concrete_fields}
    column_names = [column_of[name] for name in names]
    _insert(model._meta.db_table, column_names, zip(*columns, strict=True))


def _encode(value: Any) -> str | None:
    return None if value is None else dump_json(value).decode()


def _adapter(field: object) -> Callable[[Any], Any] | None:
    if isinstance(field, models.JSONField):
        return _encode
    if isinstance(field, models.DateTimeField) and _on_sqlite():
        # Every moment here is in UTC, which Django stores with no offset.
        return lambda moment: moment and str(moment.replace(tzinfo=None))
    return None


def _insert(table: str, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    target = f"{table} ({', '.join(map(connection.ops.quote_name, names))})"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if _on_sqlite():
            marks = ", ".join(["%s"] * len(names))
            cursor.executemany(f"INSERT INTO {target} VALUES ({marks})", list(rows))
        else:
            with cursor.cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)


def index_terms(project: int, terms: dict[int, str]) -> None:
    """The terms of each trace, between spaces, in place of any that it had."""
    forget_terms(terms)
    rows = [(pk, f"{_place(project, pk)} {text}") for pk, text in sorted(terms.items())]
    if not _on_sqlite():
        rows = [(pk, _distinct(text)) for pk, text in rows]
    _insert("traces_search", ["rowid", "terms"], rows)


def _distinct(text: str) -> str:
    words = set(text.split())
    if max(map(len, words)) > _LONGEST_TERM:
        words = {word[:_LONGEST_TERM] for word in words}
    return " ".join(words)


def forget_terms(traces: Collection[int]) -> None:
    _query(f"DELETE FROM traces_search WHERE rowid IN ({_listed(traces)})")


def _place(project: int, pk: int) -> str:
    return f"¶{project}" if _on_sqlite() else f"¶{project}r{pk // _RUN}"


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(str(int(number)) for number in numbers) or "NULL"


def _having(terms: Terms) -> tuple[str, list[Any]]:
    if _on_sqlite():
        choices = (" OR ".join(f'"{form}"' for form in forms) for forms in terms)
        return "traces_search MATCH %s", [" AND ".join(f"({choice})" for choice in choices)]
    cut = [[form[:_LONGEST_TERM] for form in forms] for forms in terms]
    return " AND ".join([f"{_TERMS} && %s::text[]"] * len(terms)), cut


def having_terms(
    project: int, terms: Terms, low: int, high: int, limit: int, descending: bool
) -> list[int]:
    """The first traces from `low` to `high` that have these terms."""
    # On PostgreSQL, "+ 0" keeps the planner from walking the primary key after a rare word.
    pk = "rowid + 0"
    runs = range(low // _RUN, high // _RUN + 1)
    if _on_sqlite():
        pk = "rowid"
        runs = range(1)
    found: list[int] = []
    for run in reversed(runs) if descending else runs:
        condition, values = _having([*terms, [_place(project, run * _RUN)]])
        found += _query(
            f"SELECT rowid FROM traces_search WHERE {condition} AND {pk} BETWEEN %s AND %s "
            f"ORDER BY {pk} {'DESC' if descending else 'ASC'} LIMIT %s",
            *(*values, low, high, limit - len(found)),
        )
        if len(found) == limit:
            break
    return found


def with_terms(terms: Terms, traces: Collection[int]) -> list[int]:
    """Those of these traces that have these terms."""
    condition, values = _having(terms)
    # On PostgreSQL, this keeps the planner from reading every trace that has a common word.
    condition = condition if _on_sqlite() else f"({condition}) IS TRUE"
    among = f"SELECT rowid FROM traces_search WHERE rowid IN ({_listed(traces)})"
    return _query(f"{among} AND {condition}", *values)
