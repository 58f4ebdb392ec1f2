"""Lets requests that arrive together share one transaction, and so one write to the disk."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice

from learning.formats.entries import Entry
from webapp.projects.models import Project
from webapp.projects.starlette_routes import in_database
from webapp.traces import database
from webapp.traces.ingest import BATCH_ENTRIES, WriteLock, ingest
from webapp.traces.receipts import RecordResult

# OpenTelemetry's exporters give up after 10 seconds, and must get their 503 before that.
_LOCK_TIMEOUT_SECONDS = 4


@dataclass(eq=False)
class _PendingBatch:
    project: Project
    via: str
    entries: list[Entry]
    result: list[RecordResult] | Exception | None = None


class GroupCommit:
    """A queue of batches. Whichever gets its turn commits the others that wait, with its own."""

    def __init__(self) -> None:
        self._commit_lock = asyncio.Lock()
        self._pending: list[_PendingBatch] = []

    async def store(self, project: Project, via: str, entries: list[Entry]) -> list[RecordResult]:
        """Store the entries, and return what became of each once it is committed."""
        batch = _PendingBatch(project, via, entries)
        self._pending.append(batch)
        async with self._commit_lock:
            if batch.result is None:
                await self._commit(batch)
        if isinstance(batch.result, Exception):
            raise batch.result
        return batch.result or []

    async def _commit(self, leader: _PendingBatch) -> None:
        group = [leader]
        entries = list(leader.entries)
        for batch in self._pending:
            if batch is leader or batch.project != leader.project or batch.via != leader.via:
                continue
            if len(entries) + len(batch.entries) <= BATCH_ENTRIES:
                group.append(batch)
                entries += batch.entries

        try:
            results = await in_database(commit, leader.project, leader.via, entries)
        except Exception as error:
            # The project's other batches would wait just as long, one after another.
            for batch in self._pending:
                if batch.project == leader.project:
                    batch.result = error
        else:
            remaining = iter(results)
            for batch in group:
                batch.result = list(islice(remaining, len(batch.entries)))
        self._pending = [batch for batch in self._pending if batch.result is None]


def commit(
    project: Project, via: str, entries: list[Entry], write_lock: WriteLock = nullcontext
) -> list[RecordResult]:
    """Store a batch, or fail before its sender would give up waiting."""
    with database.lock_timeout(_LOCK_TIMEOUT_SECONDS):
        return ingest(project=project, entries=entries, via=via, write_lock=write_lock)
