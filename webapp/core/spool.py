"""The spool, in which the gateway's calls wait on disk between their reply and the database.

A writer appends to a file that it holds locked, and lets go of it every few milliseconds. Any
process may then lock the file, store its lines and delete it. Storing a line twice does no harm.
"""

import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

_LARGEST_FILE = 4 << 20
_READER_WAITS_SECONDS = 5
wanted_now = threading.Event()
"""Set by a reader, so that this process stores what it has at once."""


def _folder() -> Path:
    return Path(settings.HOME, "spool")


def waiting() -> list[Path]:
    """Return the files whose calls are not stored yet, the oldest first."""
    folder = _folder()
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    return [folder / name for name in sorted(names) if name[0].isdecimal()]


def age_of(file: Path) -> float:
    """Return the seconds since a file was opened, which its name records."""
    opened_at_ns = int(file.name.partition("-")[0])
    return time.time() - opened_at_ns / 1e9


def backlog_seconds() -> float:
    """Return how long the oldest call has waited."""
    files = waiting()
    return age_of(files[0]) if files else 0


class Writer:
    """Appends lines to a locked file of its own. Several threads may share one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._file = -1
        self._size = 0

    def append(self, line: bytes) -> None:
        """Write a line. Once this returns, the line outlives the process."""
        with self._lock:
            if self._file < 0:
                self._open()
            try:
                rest = line + b"\n"
                while rest:
                    written = os.write(self._file, rest)
                    rest = rest[written:]
            except OSError:
                self._close()
                raise
            self._size += len(line)
            if self._size > _LARGEST_FILE:
                self._close()

    def let_go(self) -> None:
        """Close the current file, so that any process may store its lines."""
        with self._lock:
            if self._file >= 0:
                self._close()

    def _open(self) -> None:
        _folder().mkdir(exist_ok=True)
        name = f"{time.time_ns()}-{uuid.uuid4().hex}"
        # Locked under another name, or a reader could take it while it is still empty.
        file = os.open(_folder() / f".{name}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.rename(_folder() / f".{name}", _folder() / name)
        except OSError:
            os.close(file)
            os.unlink(_folder() / f".{name}")
            raise
        self._file = file
        self._size = 0

    def _close(self) -> None:
        file = self._file
        self._file = -1
        # A child process that is being started shares the lock, which closing would not free.
        fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


@contextmanager
def taken(file: Path) -> Iterator[list[bytes]]:
    """Lock a file and yield its lines, or no lines if another process has it.

    The file is deleted afterwards, unless the block raises.
    """
    try:
        opened = file.open("rb")
    except FileNotFoundError:
        yield []
        return
    with opened:
        try:
            fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            yield []
            return
        # A last line with no end was cut off before its reply was sent.
        yield opened.read().split(b"\n")[:-1] if file.exists() else []
        file.unlink(missing_ok=True)


def make_durable(files: list[Path]) -> None:
    """Sync the files to the disk, so that they outlive a power cut."""
    for file in files:
        with suppress(OSError), file.open("rb") as opened:
            os.fsync(opened.fileno())


def wait_for_earlier_calls() -> None:
    """Wait until the spooled calls are stored, unless they are a backlog that would slow pages."""
    if files := waiting():
        deadline = time.monotonic() + _READER_WAITS_SECONDS - max(0, age_of(files[0]))
        wanted_now.set()
        while any(file.exists() for file in files) and time.monotonic() < deadline:
            time.sleep(0.003)


def read_your_calls(
    respond: Callable[[HttpRequest], HttpResponseBase],
) -> Callable[[HttpRequest], HttpResponseBase]:
    """Return middleware by which a caller who has a reply also finds its trace."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if request.path.startswith(("/api/", "/p/")):
            wait_for_earlier_calls()
        return respond(request)

    return middleware
