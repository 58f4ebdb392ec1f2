"""Holds calls in memory while neither the spool nor the database takes them."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from itertools import islice

from webapp.core.disk_full import Tally

logger = logging.getLogger(__name__)

_MAX_BYTES = 128 << 20
_CALLS_PER_BATCH = 100


class HeldCalls:
    """A queue of the spool's lines. Any thread may add to it, and one empties it."""

    def __init__(self) -> None:
        self.lost = 0
        """How many calls this process has answered and given up."""
        self._lock = threading.Lock()
        self._lines: deque[bytes] = deque()
        self._bytes = 0
        self._held_tally = Tally("held")
        self._lost_tally = Tally("lost")

    def __len__(self) -> int:
        return len(self._lines)

    def add(self, line: bytes, call_id: str) -> None:
        """Hold a call, or count it as lost if memory has no more room."""
        with self._lock:
            if self._bytes + len(line) > _MAX_BYTES:
                self._count_lost(1)
                logger.error("The call %s is lost: no disk or memory has room for it", call_id)
                return
            self._lines.append(line)
            self._bytes += len(line)
            self._held_tally.add(1)

    def hand_over(self, store: Callable[[list[bytes]], None]) -> None:
        """Store the calls, oldest first. If `store` raises, its batch and the rest stay held."""
        while self._lines:
            with self._lock:
                batch = list(islice(self._lines, _CALLS_PER_BATCH))
            store(batch)
            with self._lock:
                # They may have been given up meanwhile.
                stored = min(len(batch), len(self._lines))
                for _ in range(stored):
                    self._bytes -= len(self._lines.popleft())
                self._held_tally.add(-stored)

    def give_up(self) -> None:
        """Count the calls as lost, because the process is ending."""
        with self._lock:
            count = len(self._lines)
            if not count:
                return
            logger.error("Calls that are lost, since the disk is still full: %d", count)
            self._lines.clear()
            self._bytes = 0
            self._held_tally.add(-count)
            self._count_lost(count)

    def _count_lost(self, count: int) -> None:
        self.lost += count
        self._lost_tally.add(count)
