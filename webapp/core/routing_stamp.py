"""A file whose time tells the gateway at once that its routing may be out of date."""

import os
import time
from contextlib import suppress

from django.conf import settings

from webapp.core import peers

_WAIT_FOR_PEERS_SECONDS = 2


def mark_changed() -> None:
    """Stamp the folder of every web process. Calls that begin after this get the new routing."""
    mark_changed_here()
    peers.ask("routing", seconds=_WAIT_FOR_PEERS_SECONDS)


def mark_changed_here() -> None:
    file = settings.HOME / "changed"
    # The gateway also polls, so a failure here only delays it.
    with suppress(OSError):
        file.touch()
        now = time.time_ns()
        os.utime(file, ns=(now, now))


def last_change() -> int:
    """Return the time of the last change in nanoseconds, or 0 if there has been none."""
    try:
        return os.stat(f"{settings.HOME}/changed").st_mtime_ns
    except OSError:
        return 0
