"""Reads and stores large requests in other processes.

One can read a request while another writes to the database. The web process, which also answers
the gateway's calls, only passes the body on.
"""

import asyncio
import fcntl
import logging
import os
from collections.abc import Hashable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from django.conf import settings
from django.db import connection

from learning.errors import RecordError, UserError
from webapp.core.child_processes import django_processes, take_shared_bytes
from webapp.core.shared_buffer import CAPACITY, SharedBuffer
from webapp.projects.starlette_routes import Refusal, refusing_while_busy
from webapp.traces.group_commit import commit
from webapp.traces.receipts import Receipt
from webapp.traces.refused_requests import drop_frames, status_of
from webapp.traces.request_bodies import IntakeRequest

logger = logging.getLogger(__name__)

# Huge requests can hold every process for minutes, and an exporter gives up after 10 seconds.
_WAIT_SECONDS = 2


@dataclass(frozen=True)
class _Refused:
    """A refusal, in a form that passes between processes."""

    status: int
    cause: str


class _Process:
    """A process that takes one request at a time. It starts with its first."""

    def __init__(self) -> None:
        self.last_sender: Hashable = None
        self._pool: ProcessPoolExecutor | None = None

    @cached_property
    def _buffer(self) -> SharedBuffer:
        return SharedBuffer()

    async def store(self, request: IntakeRequest) -> Receipt:
        try:
            outcome = await asyncio.wrap_future(self._submit(request))
        except BrokenProcessPool as error:
            self._pool = None
            # The process may have ended before it took the body.
            self._buffer.take()
            logger.warning("A process that stores traces has ended, and will be replaced")
            raise Refusal(503, "The process that stores traces has ended: try again.") from error

        if isinstance(outcome, _Refused):
            raise Refusal(outcome.status, outcome.cause)
        return outcome

    def _submit(self, request: IntakeRequest) -> Future[Receipt | _Refused]:
        if self._pool is None:
            self._pool = django_processes(1, self._buffer)
        if len(request.body) > CAPACITY:
            return self._pool.submit(_read_and_store, request)
        self._buffer.put(request.body)
        return self._pool.submit(_read_and_store_shared, replace(request, body=b""))


class StoringProcesses:
    """A web process's own processes for large requests."""

    def __init__(self, count: int) -> None:
        self._free = [_Process() for _ in range(count)]
        self._turns = asyncio.Semaphore(count)

    async def store(self, request: IntakeRequest, sender: Hashable) -> Receipt | None:
        """Store the request's records, or return None if no process becomes free in time.

        Raise `Refusal` if the whole request is refused.
        """
        # A process must stay taken until it is done. If a cancelled request freed it, the next
        # body could reach the buffer in time to be stored in the cancelled request's project.
        return await asyncio.shield(self._store_in_turn(request, sender))

    async def _store_in_turn(self, request: IntakeRequest, sender: Hashable) -> Receipt | None:
        try:
            await asyncio.wait_for(self._turns.acquire(), _WAIT_SECONDS)
        except TimeoutError:
            return None

        # The sender's last process remembers the calls that its next ones continue.
        process = min(self._free, key=lambda process: process.last_sender != sender)
        process.last_sender = sender
        self._free.remove(process)
        try:
            return await process.store(request)
        finally:
            # The first is preferred, so the second starts only when two requests overlap.
            self._free.insert(0, process)
            self._turns.release()


@contextmanager
def _turn_to_write() -> Iterator[None]:
    """Wait for the other process's write to SQLite, whose own wait oversleeps by up to 25 ms."""
    if connection.vendor != "sqlite":
        yield
        return
    # Locking the folder needs no new file, which a full disk might refuse.
    folder = os.open(settings.HOME, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def _read_and_store_shared(request: IntakeRequest) -> Receipt | _Refused:
    return _read_and_store(replace(request, body=take_shared_bytes()))


def _read_and_store(request: IntakeRequest) -> Receipt | _Refused:
    receipt = Receipt()
    try:
        with refusing_while_busy():
            for batch in request.batches():
                results = commit(request.project, request.via, batch, _turn_to_write)
                receipt.add_all(batch, results)
    except (UserError, RecordError) as error:
        drop_frames(error)
        return _Refused(status_of(error), str(error))
    return receipt
