"""Moves calls from the spool to the database."""

import asyncio
import errno
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from django.conf import settings
from django.db import DatabaseError, InterfaceError, connection, transaction

from learning.errors import RecordError
from learning.formats.entries import Entry
from learning.types.json_values import parse_json
from webapp.core import disk_full, spool
from webapp.gateway.calls import read_spooled_call
from webapp.gateway.erased_calls import without_erased_calls
from webapp.gateway.held_calls import HeldCalls
from webapp.projects.models import Project
from webapp.projects.starlette_routes import in_database
from webapp.releases.shadow import record_shadow
from webapp.traces import database
from webapp.traces.ingest import batches, ingest

logger = logging.getLogger(__name__)

_ROTATE_SECONDS = 0.1
_WORKER_POLL_SECONDS = _ROTATE_SECONDS / 4
_RETRY_SECONDS = 1
# Kubernetes kills a pod 30 seconds after its SIGTERM, and the handover needs some of those.
_DRAIN_SECONDS = 15
# A worker stores calls without slowing the gateway, so the web process gives it a head start.
_WORKER_HEAD_START_SECONDS = 1
_DIRECT_STORE_SECONDS = 4
_LATEST_FILES_TO_SYNC = 20


def _store_lines(lines: Iterable[bytes]) -> None:
    """Store spooled lines. Each holds a header and a payload, as JSON, with a tab between them."""
    entries_by_project: dict[int, list[Entry]] = defaultdict(list)
    headers = {}
    shadows = []
    for line in lines:
        header_json, _, payload = line.partition(b"\t")
        try:
            header = parse_json(header_json)
        except RecordError:
            logger.error("A spooled call is damaged, and was left out")
            continue
        if "shadow" in header:
            shadows.append((header, payload))
        else:
            entry = read_spooled_call(header, payload)
            entries_by_project[header["project"]].append(entry)
            headers[entry] = header

    for project in Project.objects.filter(pk__in=entries_by_project):
        for batch in batches(entries_by_project[project.pk]):
            with transaction.atomic():
                calls = without_erased_calls(project, batch, headers)
                ingest(project=project, entries=calls, via="/v1/chat/completions")

    for header, payload in shadows:
        try:
            case = parse_json(payload)
            record_shadow(project=header["project"], number=header["shadow"], case=case)
        except (RecordError, LookupError, TypeError, AttributeError):
            logger.exception("A shadow reply could not be read")


def store_spooled() -> None:
    """Store the calls that wait in this folder, and have other folders' processes store theirs."""
    _store_files()
    spool.wait_for_calls_elsewhere()


def _store_files(older_than: float = 0) -> None:
    """Store the calls in this spool's waiting files that are at least so many seconds old."""
    for file in spool.waiting():
        if not older_than or spool.age_of(file) >= older_than:
            with spool.taken(file) as lines:
                _store_lines(lines)


def store_forever() -> None:
    """Keep storing spooled calls. A worker runs this in a thread."""
    while True:
        try:
            with spool.attended_by_worker():
                while True:
                    _store_files()
                    time.sleep(_WORKER_POLL_SECONDS)
        except Exception:  # The web process tries too, and logs the cause.
            connection.close()
            time.sleep(_RETRY_SECONDS)


def _store_directly(line: bytes) -> None:
    with database.lock_timeout(_DIRECT_STORE_SECONDS):
        _store_lines([line])


class Recorder:
    """Writes the web process's calls to the spool, and stores those that no worker has stored.

    If the spool's disk is full, a call goes straight to the database, which may be on another. If
    that fails too, the call is held in memory, or refused if the operator has chosen that.
    """

    def __init__(self) -> None:
        self._writer = spool.Writer()
        self.held = HeldCalls()
        self.cannot_store = False
        """Whether the spool and the database have both failed, and neither is known to be back."""
        self.unspooled_calls = 0
        self.refused_calls = 0
        self._spool_failed = False
        self._stopping = threading.Event()
        self._database_down = False
        self._threads = [
            threading.Thread(target=self._rotate_files, daemon=True),
            threading.Thread(target=self._store_leftovers, daemon=True),
        ]

    async def store(self, line: bytes) -> bool:
        """Put a line in the spool, or else in the database. Return whether either took it."""
        return self.record(line) or await self._store_in_database(line)

    def record(self, line: bytes) -> bool:
        """Append a line to the spool. Return whether the disk took it."""
        try:
            self._writer.append(line)
        except OSError as error:
            if not self._spool_failed:
                logger.error("The gateway cannot write to its spool: %s", error.strerror)
            self._spool_failed = True
            self.unspooled_calls += 1
            return False
        self._spool_failed = False
        return True

    async def _store_in_database(self, line: bytes) -> bool:
        if self.cannot_store:
            # Callers would each wait for a database that has just failed.
            return False
        try:
            async with asyncio.timeout(_DIRECT_STORE_SECONDS):
                await in_database(_store_directly, line)
        except Exception as error:  # The caller has an answer, whatever went wrong here.
            outcome = "refused" if settings.REFUSE_WHEN_DISK_FULL else "held only in memory"
            logger.error(
                "Neither the spool nor the database takes the gateway's calls, so they are %s: %r",
                outcome,
                error.__cause__ or error,
            )
            self.cannot_store = True
            return False
        return True

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Stop the threads, after a last try at storing what is in the spool."""
        self._stopping.set()
        spool.wanted_now.set()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        with suppress(OSError):
            self.held.hand_over(self._append_all)
        self.held.give_up()
        self._writer.let_go()

        if files := spool.waiting():
            spool.make_durable(files[-_LATEST_FILES_TO_SYNC:])

    def _rotate_files(self) -> None:
        """Keep closing the spool's current file, so that its calls can be stored."""
        while True:
            seconds = _RETRY_SECONDS if self._database_down else _ROTATE_SECONDS
            if self._stopping.wait(seconds):
                return
            self._writer.let_go()
            if self._database_down:
                # These calls may wait long, so they must outlive a power cut.
                spool.make_durable(spool.waiting()[-_LATEST_FILES_TO_SYNC:])

    def _store_leftovers(self) -> None:
        """Keep storing the calls that workers have left, or all of them when they are wanted."""
        stopping = False
        while not stopping:
            # With no worker on this folder, a call is only on this disk until it is stored here.
            has_worker = spool.has_worker()
            seconds = _WORKER_HEAD_START_SECONDS / 2 if has_worker else _ROTATE_SECONDS
            wanted_now = spool.wanted_now.wait(seconds)
            spool.wanted_now.clear()
            stopping = self._stopping.is_set()

            min_age = _WORKER_HEAD_START_SECONDS
            if wanted_now or stopping or not has_worker:
                self._writer.let_go()
                min_age = 0
            try:
                self._recover()
                _store_files(older_than=min_age)
            except Exception as error:  # The thread must outlive anything.
                self._wait_after_failure(error)
            else:
                self._database_down = False
        connection.close()

    def _recover(self) -> None:
        """Move the held calls to the spool or the database. Raise if neither takes them yet."""
        if not self.held and not self.cannot_store:
            return
        if self.held:
            try:
                self.held.hand_over(self._append_all)
            except OSError:
                self.held.hand_over(_store_lines)
        elif not disk_full.has_room():
            if disk_full.database_shares_disk():
                return
            Project.objects.exists()

        logger.warning("The gateway stores its calls again")
        self.cannot_store = False

    def _append_all(self, lines: list[bytes]) -> None:
        # Part of a batch would be written again at each try, and use up what room there is.
        if not disk_full.has_room():
            raise OSError(errno.ENOSPC, "The disk is full")
        for line in lines:
            self._writer.append(line)

    def _wait_after_failure(self, error: Exception) -> None:
        if not self._database_down:
            is_unexpected = not isinstance(error, DatabaseError | InterfaceError)
            logger.warning("The gateway's calls wait in the spool", exc_info=is_unexpected)
        self._database_down = True
        connection.close()
        self._stopping.wait(_RETRY_SECONDS)
