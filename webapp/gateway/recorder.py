"""Moves calls from the spool to the database."""

import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable

from django.db import DatabaseError, InterfaceError, connection

from learning.errors import RecordError
from learning.formats.entries import Entry
from learning.types.json_values import parse_json
from webapp.core import spool
from webapp.gateway.calls import entry_of
from webapp.projects.models import Project
from webapp.releases.shadow import record_shadow
from webapp.traces.ingest import batches, ingest

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.1
_AFTER_A_FAILURE_SECONDS = 1
# A worker stores calls without slowing the gateway, so the web process gives it a start.
_WORKERS_START_SECONDS = 1


def _store(lines: Iterable[bytes]) -> None:
    entries = defaultdict[int, list[Entry]](list)
    shadows = []
    for line in lines:
        heading, _, pair = line.partition(b"\t")
        try:
            about = parse_json(heading)
        except RecordError:
            logger.error("A spooled call is damaged, and was left out")
            continue
        if "shadow" in about:
            shadows.append((about, pair))
        else:
            entries[about["project"]].append(entry_of(about, pair))
    for project in Project.objects.filter(pk__in=entries):
        for batch in batches(entries[project.pk]):
            ingest(project=project, entries=batch, via="/v1/chat/completions")
    for about, pair in shadows:
        try:
            record_shadow(project=about["project"], number=about["shadow"], case=parse_json(pair))
        except (RecordError, LookupError, TypeError, AttributeError):
            logger.exception("A shadow reply could not be read")


def store_spooled(older_than: float = 0) -> None:
    for file in spool.waiting():
        if not older_than or spool.age_of(file) >= older_than:
            with spool.taken(file) as lines:
                _store(lines)


def store_forever() -> None:
    """A worker's thread."""
    while True:
        try:
            store_spooled()
        except Exception:  # The web process tries too, and logs the cause.
            connection.close()
            time.sleep(_AFTER_A_FAILURE_SECONDS)
        time.sleep(_TICK_SECONDS / 4)


class Recorder:
    """The web process's side."""

    def __init__(self) -> None:
        self._writer = spool.Writer()
        self._unwritten = deque[bytes](maxlen=10_000)
        self._stopping = threading.Event()
        self._away = False
        self._threads = [
            threading.Thread(target=it, daemon=True) for it in (self._rotate, self._help)
        ]

    def record(self, line: bytes) -> None:
        try:
            self._writer.append(line)
        except OSError:
            # The disk is full, and the database may be on another.
            self._unwritten.append(line)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        spool.wanted_now.set()
        for thread in self._threads:
            thread.join(2)

    def _rotate(self) -> None:
        while not self._stopping.wait(_AFTER_A_FAILURE_SECONDS if self._away else _TICK_SECONDS):
            self._writer.let_go()
            if self._away:
                spool.make_durable(spool.waiting()[-20:])

    def _help(self) -> None:
        last_turn = False
        while not last_turn:
            urgent = spool.wanted_now.wait(_WORKERS_START_SECONDS / 2)
            spool.wanted_now.clear()
            if (last_turn := self._stopping.is_set()) or urgent:
                self._writer.let_go()
            try:
                store_spooled(0 if urgent or last_turn else _WORKERS_START_SECONDS)
                if lines := list(self._unwritten):
                    _store(lines)
                    for _ in lines:
                        self._unwritten.popleft()
                self._away = False
            except Exception as error:  # The thread must outlive anything.
                if not self._away:
                    unusual = not isinstance(error, DatabaseError | InterfaceError)
                    logger.warning("The gateway's calls wait in the spool", exc_info=unusual)
                self._away = True
                connection.close()
                self._stopping.wait(_AFTER_A_FAILURE_SECONDS)
        connection.close()
