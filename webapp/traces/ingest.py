"""Stores what readers find. A record is stored whole or refused, and never costs its neighbours."""

import logging
from collections.abc import Iterable, Iterator
from itertools import groupby

from django.db import InterfaceError, OperationalError, transaction
from django.db.models import F

from learning.formats.entries import Context, Entry, Found, Fragment, Ignored, Refused
from webapp.core.errors import Forbidden
from webapp.projects.models import Project
from webapp.traces import fragments
from webapp.traces.attachments import Attachments
from webapp.traces.joining import store_calls
from webapp.traces.labels import check_source
from webapp.traces.masking import masked_entry
from webapp.traces.models import IgnoredCount
from webapp.traces.named import store_named
from webapp.traces.receipts import RecordResult
from webapp.traces.refusals import log_refusals

logger = logging.getLogger(__name__)

# Small enough that other writers never wait long for the project's lock.
BATCH_ENTRIES = 400
_BATCH_BYTES = 4 << 20


def batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch = list[Entry]()
    size = 0
    for entry in entries:
        batch.append(entry)
        if isinstance(entry, Found | Fragment | Refused) and entry.raw:
            size += len(entry.raw.data)
        if len(batch) >= BATCH_ENTRIES or size >= _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch


def from_untrusted(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Only an admin may set a split, or bring labels that are not end users'."""
    for _, of_one_record in groupby(entries, lambda entry: entry.index):
        together = list(of_one_record)
        found = [entry for entry in together if isinstance(entry, Found)]
        try:
            for entry in found:
                entry.record.split = None
                for label in entry.record.labels:
                    check_source(label.source, trusted=False)
                    label.author = ""
                    label.created_at = None
                    label.at_random = False
        except Forbidden as error:
            yield Refused(str(error), found[0].raw, index=found[0].index, line=found[0].line)
        else:
            yield from together


def ingest(*, project: Project, entries: list[Entry], via: str) -> list[RecordResult]:
    """Each entry's outcome. `via` names the route or file in the list of refused records."""
    if masker := project.masker:
        entries = [masked_entry(masker, entry) for entry in entries]
    return _commit(project, entries, via)


@transaction.atomic
def _commit(project: Project, entries: list[Entry], via: str) -> list[RecordResult]:
    project.lock()
    outcomes = _store_or_isolate(project, entries)
    log_refusals(project, via, zip(entries, outcomes, strict=True))
    if ignored := sum(outcome.status == "ignored" for outcome in outcomes):
        counter, _ = IgnoredCount.objects.get_or_create(project=project)
        IgnoredCount.objects.filter(pk=counter.pk).update(count=F("count") + ignored)
    return outcomes


def _store_or_isolate(project: Project, entries: list[Entry]) -> list[RecordResult]:
    try:
        with transaction.atomic():
            return _store(project, entries)
    except (OperationalError, InterfaceError):
        raise
    except Exception as error:
        if middle := len(entries) // 2:
            halves = (entries[:middle], entries[middle:])
            return [outcome for half in halves for outcome in _store_or_isolate(project, half)]
        logger.exception("A record could not be stored")
        cause = f"Tracewheel failed to store it ({type(error).__name__}): see the server's log."
        return [RecordResult("refused", error=cause)]


def _store(project: Project, entries: list[Entry]) -> list[RecordResult]:
    found = [entry for entry in entries if isinstance(entry, Found)]
    attachments = Attachments(project, found)
    stored = attachments.refusals()
    assembly = fragments.assemble(
        project, [entry for entry in entries if isinstance(entry, Fragment)]
    )
    calls = [*(it for it in found if it.joins and it not in stored), *assembly.calls]
    contexts = [entry for entry in entries if isinstance(entry, Context)]
    stored |= store_calls(project, calls, assembly.hollow, contexts)
    stored |= store_named(project, [entry for entry in found if entry not in stored])
    attachments.store(stored)
    fragments.keep(project, assembly, stored)

    def outcome_of(entry: Entry) -> RecordResult:
        if isinstance(entry, Found):
            return stored[entry]
        if isinstance(entry, Refused):
            return RecordResult("refused", error=entry.error)
        return RecordResult("ignored") if isinstance(entry, Ignored) else assembly.outcomes[entry]

    return [outcome_of(entry) for entry in entries]
