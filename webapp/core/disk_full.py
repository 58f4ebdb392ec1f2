"""Tells every process that a data folder's disk is full, and how many calls that has cost.

A full disk takes no bytes, but it nearly always takes an empty file. So each count is kept in a
file's name, where it also outlives its process. Other folders' counts come from `peers`.
"""

import fcntl
import os
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from django import template
from django.conf import settings
from django.db import connection

from webapp.core import peers

register = template.Library()

_PROBE_BYTES = 64 << 10
_WAIT_FOR_PEERS_SECONDS = 2


def has_room() -> bool:
    """Try a write, since the free space shows neither a quota nor a read-only disk."""
    try:
        _folder().mkdir(exist_ok=True)
        with tempfile.TemporaryFile(dir=_folder(), prefix=".") as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError:
        return False
    return True


def database_shares_disk() -> bool:
    """Say whether the database is in the data folder, and so is full when the spool is."""
    return connection.vendor == "sqlite"


class Tally:
    """One process's count of the calls that it holds in memory, or that it has lost."""

    def __init__(self, kind: Literal["held", "lost"]) -> None:
        self._prefix = f"{kind}-{uuid.uuid4().hex}"
        self._count = 0
        self._file: Path | None = None
        self._descriptor = -1

    def add(self, calls: int) -> None:
        """Change the count. A disk that takes no file leaves it unknown to other processes."""
        if self._file and not os.path.exists(self._file):
            # An admin has dismissed the calls that were counted so far.
            self._forget_file()
            self._count = 0
        self._count += calls
        with suppress(OSError):
            self._publish()

    def _publish(self) -> None:
        new_file = _folder() / f"{self._prefix}-{self._count}"
        if self._file and self._count > 0:
            self._file = self._file.rename(new_file)
        elif self._file:
            self._file.unlink()
            self._forget_file()
        elif self._count > 0:
            _folder().mkdir(exist_ok=True)
            self._descriptor = os.open(new_file, os.O_WRONLY | os.O_CREAT, 0o600)
            self._file = new_file
            # The lock shows that this process lives.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def _forget_file(self) -> None:
        os.close(self._descriptor)
        self._file = None


@dataclass
class DiskState:
    """What full or vanished disks mean for the gateway's calls."""

    is_full: bool
    held_calls: int
    """The calls that are only in a web process's memory."""
    lost_calls: int
    """The calls that were answered and will never be stored, since an admin last dismissed them."""
    refuses_calls: bool
    full_hosts: list[str] = field(default_factory=list)
    """The other machines whose folders are full."""
    stranded_calls: int = 0
    """The calls that waited in a folder when its last web process was last heard from."""
    stranded_hosts: list[str] = field(default_factory=list)


@register.simple_tag
def disk_state() -> DiskState:
    """Return the state of all web processes' folders together."""
    state = own_disk_state()
    for report in peers.reports():
        state.lost_calls += report.lost_calls
        if report.is_gone:
            state.lost_calls += report.held_calls
            if report.overdue_calls:
                state.stranded_calls += report.overdue_calls
                state.stranded_hosts.append(report.host)
        else:
            state.held_calls += report.held_calls
            if report.is_full:
                state.is_full = True
                state.full_hosts.append(report.host)
    return state


def own_disk_state() -> DiskState:
    held_files, lost_files = _tally_files()
    return DiskState(
        is_full=not has_room(),
        held_calls=sum(_count_in(file) for file in held_files),
        lost_calls=sum(_count_in(file) for file in lost_files),
        refuses_calls=settings.REFUSE_WHEN_DISK_FULL,
    )


def dismiss_lost_calls() -> None:
    """Start counting lost and stranded calls again from zero, in every folder."""
    with peers.asking("dismiss", seconds=_WAIT_FOR_PEERS_SECONDS):
        dismiss_lost_calls_here()
    peers.forget([report for report in peers.reports() if report.is_gone])


def dismiss_lost_calls_here() -> None:
    _, lost_files = _tally_files()
    for file in lost_files:
        file.unlink(missing_ok=True)


def _folder() -> Path:
    return Path(settings.HOME, "spool")


def _tally_files() -> tuple[list[Path], list[Path]]:
    """Return the files that count held calls, and those that count lost ones."""
    held_files = []
    lost_files = list(_folder().glob("lost-*"))
    for file in _folder().glob("held-*"):
        try:
            with file.open("rb") as opened:
                fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            held_files.append(file)
        except FileNotFoundError:
            continue
        else:
            # Its process has ended, and its memory with it.
            lost_files.append(file)
    return held_files, lost_files


def _count_in(file: Path) -> int:
    return int(file.name.rpartition("-")[2])
