"""Stores the entries that the readers in `learning.formats` give.

A record is stored whole or refused, and a bad record never costs its neighbours.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import groupby

from django.db import DatabaseError, InterfaceError, OperationalError

from learning.formats.entries import (
    ContextEntry,
    Entry,
    FragmentEntry,
    IgnoredEntry,
    RefusedEntry,
    TraceEntry,
)
from learning.formats.native import TraceRecord
from learning.formats.parts import Json
from learning.types.json_values import dump_json
from webapp.core.bootstrap import has_later_migrations
from webapp.core.errors import Forbidden
from webapp.projects.models import Project
from webapp.traces.appending import LaterCalls, append_calls, hash_later_calls
from webapp.traces.attachments import Attachments
from webapp.traces.claim_names import names_of_entries
from webapp.traces.claims import claim, savepoint, write_with_claims
from webapp.traces.fragments import assemble_calls, store_fragments
from webapp.traces.joining import store_calls
from webapp.traces.labels import check_source
from webapp.traces.masking import mask_entry
from webapp.traces.models import IgnoredCount
from webapp.traces.receipts import RecordResult
from webapp.traces.refusals import log_refusals
from webapp.traces.repeated_rows import RepeatedRows
from webapp.traces.span_contexts import store_contexts
from webapp.traces.whole_conversations import store_whole_conversations

logger = logging.getLogger(__name__)

# A batch is small enough that other writers never wait long for it.
BATCH_ENTRIES = 400
_BATCH_BYTES = 4 << 20

WriteLock = Callable[[], AbstractContextManager[None]]


def batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Cut entries into batches that are each small enough for one transaction."""
    batch: list[Entry] = []
    size = 0
    for entry in _sharing_equal_tools(entries):
        batch.append(entry)
        if isinstance(entry, TraceEntry | FragmentEntry | RefusedEntry) and entry.raw:
            size += len(entry.raw.data)
        if len(batch) >= BATCH_ENTRIES or size >= _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def _sharing_equal_tools(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Give a record the previous one's list of tools, if its own is the same.

    Parsed tools are half of an agent's call. Without the copies, a batch fits the CPU's cache.
    """
    shared_tools: list[Json] = []
    shared_json = b""
    for entry in entries:
        if isinstance(entry, TraceEntry) and entry.record.tools:
            # As objects, tools would be equal with their keys in another order, or with 1 for true.
            tools_json = dump_json(entry.record.tools)
            if tools_json != shared_json:
                shared_tools = entry.record.tools
                shared_json = tools_json
            entry.record.tools = shared_tools
        yield entry


def without_admin_fields(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield entries as a key without the admin scope may store them.

    Only an admin may set a split, or bring labels that are not end users'. A record that has such
    a label is refused, with all the entries that it gave.
    """
    for _, group in groupby(entries, lambda entry: entry.index):
        record_entries = list(group)
        traces = [entry for entry in record_entries if isinstance(entry, TraceEntry)]
        try:
            for entry in traces:
                _clear_admin_fields(entry.record)
        except Forbidden as error:
            first = traces[0]
            yield RefusedEntry(str(error), first.raw, index=first.index, line=first.line)
        else:
            yield from record_entries


def _clear_admin_fields(record: TraceRecord) -> None:
    record.split = None
    for label in record.labels:
        check_source(label.source, trusted=False)
        label.author = ""
        label.created_at = None
        label.at_random = False


def ingest(
    *, project: Project, entries: list[Entry], via: str, write_lock: WriteLock = nullcontext
) -> list[RecordResult]:
    """Store a batch in one transaction, and return what became of each entry.

    `via` names the route or the file, for the list of refused records. `write_lock` is held around
    the transaction alone, so that masking and hashing keep no other writer waiting.
    """
    masker = project.masker
    if masker:
        entries = [mask_entry(masker, entry) for entry in entries]
    later_calls = hash_later_calls(entries)

    def write() -> list[RecordResult]:
        claim(names_of_entries(entries))
        results = _store_or_bisect(project, entries, later_calls)
        log_refusals(project, via, zip(entries, results, strict=True))
        _count_ignored(project, results)
        return results

    with write_lock():
        return write_with_claims(project, write)


def _count_ignored(project: Project, results: list[RecordResult]) -> None:
    statuses = [result.status for result in results]
    ignored = statuses.count("ignored")
    if not ignored:
        return
    free_counters = project.ignored_counts.select_for_update(skip_locked=True)
    counter = free_counters.first() or IgnoredCount(project=project)
    counter.count += ignored
    counter.save()


def _store_or_bisect(
    project: Project, entries: list[Entry], later_calls: LaterCalls
) -> list[RecordResult]:
    """Store a batch. If that fails, halve it until the entry at fault is alone, and refuse that."""
    try:
        with savepoint():
            return _store(project, entries, later_calls)
    except (OperationalError, InterfaceError):
        # The database is busy or away, which is no record's fault.
        raise
    except Exception as error:
        if len(entries) > 1:
            middle = len(entries) // 2
            first_half = _store_or_bisect(project, entries[:middle], later_calls)
            second_half = _store_or_bisect(project, entries[middle:], later_calls)
            return first_half + second_half
        if isinstance(error, DatabaseError) and has_later_migrations():
            # In a rolling upgrade, the spool and the senders keep the records for a new process.
            raise OperationalError("A later release has migrated the database.") from error
        logger.exception("A record could not be stored")
        cause = f"Tracewheel failed to store it ({type(error).__name__}): see the server's log."
        return [RecordResult("refused", error=cause)]


def _store(project: Project, entries: list[Entry], later_calls: LaterCalls) -> list[RecordResult]:
    records = [entry for entry in entries if isinstance(entry, TraceEntry)]
    fragments = [entry for entry in entries if isinstance(entry, FragmentEntry)]
    contexts = [entry for entry in entries if isinstance(entry, ContextEntry)]

    rows = RepeatedRows(project, records)
    results = rows.recognise()
    attachments = Attachments(project, records)
    results |= attachments.refusals()

    assembled = assemble_calls(project, fragments)
    calls = [entry for entry in records if entry.should_join and entry not in results]
    new_contexts = store_contexts(project, contexts)

    # The appended calls get their attachments at once, since joining may move both.
    appended = append_calls(project, calls, later_calls)
    attachments.store(appended)
    calls = [entry for entry in calls if entry not in appended]
    calls += assembled.calls
    results |= store_calls(project, calls, assembled.without_messages, new_contexts)

    conversations = [entry for entry in records if entry not in results and entry not in appended]
    results |= store_whole_conversations(project, conversations)

    attachments.store(results)
    rows.remember(results)
    store_fragments(project, assembled, results)
    results |= appended

    def result_of(entry: Entry) -> RecordResult:
        if isinstance(entry, TraceEntry):
            return results[entry]
        if isinstance(entry, RefusedEntry):
            return RecordResult("refused", error=entry.error)
        if isinstance(entry, IgnoredEntry):
            return RecordResult("ignored")
        return assembled.results[entry]

    return [result_of(entry) for entry in entries]
