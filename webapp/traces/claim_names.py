"""The names that writers claim. Two records can affect each other only through one of them.

    id ID                 a trace or call with this id, and the calls and feedback that wait for it
    thread THREAD         the calls, fragments and contexts of one thread
    session SESSION       a session's calls whose history the provider supplied
    opening HASH SCOPE    the conversations of one scope that agree up to their first reply
    row KEY               a table's row
    label ID              a label with this id
    trace PK              a stored trace

The first five guard the strings of `lookups`, which explains SCOPE.
"""

from collections.abc import Iterable, Iterator

from learning.formats.entries import ContextEntry, Entry, FragmentEntry, TraceEntry
from learning.formats.native import TraceRecord
from learning.joining.exchange import prefix_hashes_of
from webapp.traces.lookup_strings import ids_in, scope_of


def names_of_entries(entries: Iterable[Entry]) -> Iterator[str]:
    """Yield the names that can be known before anything is read from the database."""
    for entry in entries:
        if isinstance(entry, TraceEntry):
            yield from _names_of_trace_entry(entry)
        elif isinstance(entry, ContextEntry):
            yield f"thread {entry.thread}"
        elif isinstance(entry, FragmentEntry):
            thread, _, _ = entry.key.partition("-")
            yield f"thread {thread}"


def _names_of_trace_entry(entry: TraceEntry) -> Iterator[str]:
    record = entry.record
    yield f"id {record.id}"
    for call in record.calls:
        yield from (f"id {external_id}" for external_id in ids_in(call))
        if call.thread:
            yield f"thread {call.thread}"
    if entry.should_join:
        yield f"opening {_opening_hash(record)} {scope_of(record)}"
    if entry.row:
        yield from (f"row {key}" for key in entry.row.keys)
        yield from (f"id {external_id}" for external_id in entry.row.other_ids)


def names_of_lookups(strings: Iterable[str], record: TraceRecord) -> Iterator[str]:
    """Yield the names that guard these lookup strings of a call or a trace."""
    opening_hash = ""
    for string in strings:
        kind, _, subject = string.partition(" ")
        if kind in ("end", "call", "gap"):
            # One name stands for all of a conversation's turns, since each hash covers its opening.
            opening_hash = opening_hash or _opening_hash(record)
            _, _, scope = subject.partition(" ")
            yield f"opening {opening_hash} {scope}"
        elif kind == "after":
            yield f"id {subject}"
        else:
            yield string


def _opening_hash(record: TraceRecord) -> str:
    for position, message in enumerate(record.messages):
        if message["role"] == "assistant":
            [opening_hash] = prefix_hashes_of(record.messages[: position + 1])
            return opening_hash
    return ""
