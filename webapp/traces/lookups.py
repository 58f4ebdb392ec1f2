"""Finds traces by their calls' ids, and finds those that a new call may belong with.

`lookup_strings` has the strings that are looked up. A writer claims each before it looks.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from hashlib import blake2b

from django.db import connection

from learning.joining.exchange import Exchange
from learning.types.json_values import storable_text
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.claim_names import names_of_lookups
from webapp.traces.claims import claim, claim_traces
from webapp.traces.lookup_strings import (
    MAX_TRACES_IN_SESSION,
    strings_for_earlier_calls,
    strings_for_later_calls,
    turns_by_external_id,
)
from webapp.traces.models import Lookup, Trace
from webapp.traces.records import record_of

_KEYS_PER_QUERY = 2000
_MAX_ROWS_PER_QUERY = 5 * _KEYS_PER_QUERY
_MAX_LINKED_TRACES = 100
_MAX_TRACES_WITH_ID = 4
# A few more traces are loaded than there are calls to join, since some may not fit.
_SPARE_TRACES = 3


def lookup_key(project: Project, string: str) -> int:
    """Return the key under which a lookup string is stored."""
    hashed = blake2b(f"{project.pk} {string}".encode(), digest_size=8).digest()
    return int.from_bytes(hashed, signed=True)


def traces_to_join_with(project: Project, exchanges: list[Exchange]) -> set[int]:
    """Return the traces that may hold these calls' earlier or later calls."""
    claim(_names_for_joining(exchanges))
    traces_needed = strings_for_later_calls(exchanges)
    earlier_calls = [strings_for_earlier_calls(exchange) for exchange in exchanges]

    all_strings = list(traces_needed)
    for strings in earlier_calls:
        all_strings += strings
    limit = len(exchanges) + MAX_TRACES_IN_SESSION
    pks_by_string = traces_by_string(project, all_strings, limit)

    # The nearest earlier call that is stored is enough.
    for strings in earlier_calls:
        for string in strings:
            if string in pks_by_string:
                traces_needed[string] += 1
                break

    pks: set[int] = set()
    for string, count in traces_needed.items():
        oldest_first = pks_by_string.get(string, [])
        pks.update(oldest_first[-count - _SPARE_TRACES :])
    return pks


def _names_for_joining(exchanges: list[Exchange]) -> Iterator[str]:
    # A call's earlier calls have the name of its later ones, since they share its opening.
    for exchange in exchanges:
        yield from names_of_lookups(strings_for_later_calls([exchange]), exchange.record)


def traces_by_string(project: Project, strings: Iterable[str], limit: int) -> dict[str, list[int]]:
    """Return the newest `limit` traces that have each lookup string, in ascending order.

    There is a limit because thousands of conversations may open in the same words.
    """
    strings_by_key = {lookup_key(project, string): string for string in set(strings)}
    keys = list(strings_by_key)

    pks_by_key = defaultdict[int, list[int]](list)
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        batch = keys[start : start + _KEYS_PER_QUERY]
        for key, trace_pk in _lookup_rows(batch, limit):
            pks_by_key[key].append(trace_pk)
    return {strings_by_key[key]: sorted(pks)[-limit:] for key, pks in pks_by_key.items()}


def _lookup_rows(keys: list[int], limit: int) -> list[tuple[int, int]]:
    """Return pairs of a key and a trace, which include each key's newest `limit` traces."""
    # Building this query with the ORM takes longer than running it.
    key_list = database.sql_list(keys)
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT key, trace_id FROM {Lookup._meta.db_table} "
            f"WHERE key IN ({key_list}) LIMIT {_MAX_ROWS_PER_QUERY}"
        )
        rows: list[tuple[int, int]] = cursor.fetchall()
    if len(rows) < _MAX_ROWS_PER_QUERY:
        return rows

    # Some key is so common that the rows were cut off, so each key is asked for by itself.
    stored_keys = Lookup.objects.filter(key__in=keys).values_list("key", flat=True).distinct()
    newest_first = Lookup.objects.order_by("-trace").values_list("key", "trace")
    rows = []
    for key in stored_keys:
        rows += newest_first.filter(key=key)[:limit]
    return rows


def _traces_with_any(project: Project, strings: list[str], limit: int) -> set[int]:
    """Look up ids or threads, whose strings are also the names that guard them."""
    claim(strings)
    all_pks: set[int] = set()
    for pks in traces_by_string(project, strings, limit).values():
        all_pks.update(pks)
    return all_pks


def traces_in_threads(project: Project, threads: Iterable[str], limit: int) -> set[int]:
    """Return the newest `limit` traces of each thread."""
    strings = [f"thread {thread}" for thread in threads]
    return _traces_with_any(project, strings, limit)


def traces_by_id(project: Project, ids: Collection[str]) -> set[int]:
    """Return the traces that have one of these ids, or have a call that does."""
    strings = [f"id {external_id}" for external_id in ids]
    pks = _traces_with_any(project, strings, _MAX_TRACES_WITH_ID)
    pks.update(project.traces.filter(external_id__in=ids).values_list("pk", flat=True))
    return pks


def traces_by_row_key(project: Project, keys: Iterable[str]) -> dict[str, int]:
    """Return the trace that was imported from each of these rows, where there is one."""
    pks_by_string = traces_by_string(project, (f"row {key}" for key in keys), limit=1)
    return {string.removeprefix("row "): pks[0] for string, pks in pks_by_string.items()}


def add_row_keys(project: Project, pks_by_key: dict[str, int]) -> None:
    """Store the keys of the rows that traces were imported from. They last as the traces do."""
    rows = [
        {"key": lookup_key(project, f"row {key}"), "trace_id": pk} for key, pk in pks_by_key.items()
    ]
    database.insert(Lookup, rows)


def linked_traces(trace: Trace) -> list[Trace]:
    """Return the other conversations of the same request, such as a sub-agent's, oldest first."""
    threads = [call.thread for call in trace.calls.all() if call.thread]
    pks = traces_in_threads(trace.project, threads, _MAX_LINKED_TRACES)
    pks.discard(trace.pk)

    traces = trace.project.traces.filter(pk__in=sorted(pks)[:_MAX_LINKED_TRACES])
    traces = traces.defer("messages", "tools", "metadata")
    return list(traces.order_by("timestamp", "external_id"))


def find_trace(project: Project, external_id: str) -> tuple[Trace | None, int | None]:
    """Return the trace that an id names and, for a call's id, the turn."""
    external_id = storable_text(external_id)
    pks = traces_by_id(project, [external_id])
    claim_traces(pks)
    candidates = project.traces.filter(pk__in=pks).prefetch_related("calls")

    def precedence(trace: Trace) -> tuple[bool, int]:
        """Put the trace whose own id it is first, and then the newest."""
        return trace.external_id != external_id, -trace.pk

    # A lookup is only a hash, so each candidate is checked.
    for trace in sorted(candidates, key=precedence):
        turns = turns_by_external_id(record_of(trace))
        if external_id in turns:
            return trace, turns[external_id]
    return None, None


def trace_or_thread(project: Project, external_id: str) -> Trace | None:
    """Return the trace that an id names or, if it is a thread's id, that thread's oldest trace."""
    trace, _ = find_trace(project, external_id)
    if trace is not None:
        return trace
    pks = traces_in_threads(project, [storable_text(external_id)], _MAX_LINKED_TRACES)
    traces = project.traces.filter(pk__in=pks)
    return traces.order_by("timestamp", "external_id").first()
