"""Loads an adapter on a server to whose disk it is still being copied."""

import asyncio
import time

from learning.clients.inference import AdapterRefused, InferenceClient, InferenceError

_SHORTEST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 1.0
# The pause is this share of the wait so far, so it adds little, and the server logs few refusals.
_PAUSE_SHARE = 0.2
_SHORTEST_GRACE_SECONDS = 3.0


class AdapterLate(InferenceError):
    """The adapter's files have not reached the server's disk. They may yet."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(
            f"The adapter {name} has not arrived at {path} on the model server. Check that "
            "`tracewheel sync-adapters` runs beside that server, on that path's folder. Its log "
            "says if a copy is damaged, or does not fit on the disk.",
            status=503,
        )


class ArrivalDeadline:
    """How long to wait for one adapter to reach one or more servers."""

    def __init__(self, seconds: float) -> None:
        """With 0 seconds, the servers share the writer's disk, so nothing can be on its way."""
        self.expects_copy = seconds > 0
        self._started = time.monotonic()
        self._limit = seconds

    @property
    def waited(self) -> float:
        return time.monotonic() - self._started

    @property
    def has_passed(self) -> bool:
        return self.waited >= self._limit

    def note_arrival(self) -> None:
        """Give the other servers as long again, so that a broken one does not hold up each step."""
        grace = max(self.waited, _SHORTEST_GRACE_SECONDS)
        self._limit = min(self._limit, self.waited + grace)


async def load_on_arrival(
    client: InferenceClient, name: str, path: str, deadline: ArrivalDeadline
) -> None:
    """Load an adapter as soon as the server finds its files, or raise `AdapterLate`."""
    while True:
        try:
            await client.ensure_adapter(name, path)
        except AdapterRefused as error:
            if not (error.lacks_files and deadline.expects_copy):
                raise
            if deadline.has_passed:
                raise AdapterLate(name, path) from error
        else:
            deadline.note_arrival()
            return
        pause = max(deadline.waited * _PAUSE_SHARE, _SHORTEST_PAUSE_SECONDS)
        await asyncio.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
