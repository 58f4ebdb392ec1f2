"""A file whose time tells the gateway at once that its routing may be out of date."""

import os
import time
from contextlib import suppress

from django.conf import settings


def mark_changed() -> None:
    # The gateway also polls, so a failure here only delays it.
    with suppress(OSError):
        (file := settings.HOME / "changed").touch()
        os.utime(file, ns=(time.time_ns(),) * 2)


def last_change() -> int:
    try:
        return os.stat(f"{settings.HOME}/changed").st_mtime_ns
    except OSError:
        return 0
