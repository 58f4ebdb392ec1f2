"""Requests that arrive together share one transaction, and so one write to the disk."""

import asyncio
from dataclasses import dataclass
from itertools import islice

from learning.formats.entries import Entry
from webapp.projects.bare_routes import in_database
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.ingest import BATCH_ENTRIES, ingest
from webapp.traces.receipts import RecordResult

# OpenTelemetry's exporters give up after 10 seconds, and must get their 503 before that.
_PATIENCE_SECONDS = 4


@dataclass(eq=False)
class _Waiting:
    project: Project
    via: str
    entries: list[Entry]
    result: list[RecordResult] | Exception | None = None


class GroupCommit:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting: list[_Waiting] = []

    async def store(self, project: Project, via: str, entries: list[Entry]) -> list[RecordResult]:
        """Returns after the commit."""
        self._waiting.append(mine := _Waiting(project, via, entries))
        async with self._turn:
            if mine.result is None:
                await self._commit(mine)
        if isinstance(mine.result, Exception):
            raise mine.result
        return mine.result or []

    async def _commit(self, leader: _Waiting) -> None:
        group = []
        entries = list[Entry]()
        alike = [it for it in self._waiting if (it.project, it.via) == (leader.project, leader.via)]
        for other in [leader, *(it for it in alike if it is not leader)]:
            if other is leader or len(entries) + len(other.entries) <= BATCH_ENTRIES:
                group.append(other)
                entries += other.entries
        try:
            outcomes = iter(await in_database(_store, leader.project, leader.via, entries))
            for member in group:
                member.result = list(islice(outcomes, len(member.entries)))
        except Exception as error:
            # The others would wait just as long, one after another.
            for member in self._waiting:
                if member.project == leader.project:
                    member.result = error
        self._waiting = [it for it in self._waiting if it.result is None]


def _store(project: Project, via: str, entries: list[Entry]) -> list[RecordResult]:
    with database.waiting_at_most(_PATIENCE_SECONDS):
        return ingest(project=project, entries=entries, via=via)
