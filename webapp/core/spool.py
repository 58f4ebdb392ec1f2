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
from functools import lru_cache
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase

from webapp.core import peers

_LARGEST_FILE = 4 << 20
_OVERDUE_SECONDS = 2
_WORKER_MARK = "worker.lock"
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


def longest_backlog_seconds() -> float:
    """Return how long the oldest call has waited, in the folder of any living web process."""
    elsewhere = [report.backlog_seconds for report in peers.reports() if not report.is_gone]
    return max([backlog_seconds(), *elsewhere])


def overdue_calls() -> int:
    """Count the calls that have waited for longer than any does while all is well."""
    return count_calls([file for file in waiting() if age_of(file) > _OVERDUE_SECONDS])


def count_calls(files: list[Path]) -> int:
    count = 0
    for file in files:
        with suppress(FileNotFoundError):
            count += _calls_in(file, file.stat().st_size)
    return count


@lru_cache(maxsize=1 << 16)
def _calls_in(file: Path, size: int) -> int:
    """Count a file's lines, but for shadow replies. With `size`, a file that grows is reread."""
    lines = file.read_bytes().split(b"\n")[:-1]
    headers = [line.partition(b"\t")[0] for line in lines]
    return sum(b'"call":' in header for header in headers)


@contextmanager
def attended_by_worker() -> Iterator[None]:
    """Show the web processes, for as long as the block runs, that a worker stores their calls."""
    _folder().mkdir(exist_ok=True)
    with (_folder() / _WORKER_MARK).open("a+b") as mark:
        fcntl.flock(mark, fcntl.LOCK_SH)
        yield


def has_worker() -> bool:
    """Say whether a living worker can see this folder."""
    try:
        with (_folder() / _WORKER_MARK).open("r+b") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # A child process that is being started shares the lock, which closing would not free.
            fcntl.flock(mark, fcntl.LOCK_UN)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def add_file(name: str, content: bytes) -> None:
    """Put a whole file from another spool into this one, unless it is here already."""
    file = _folder() / Path(name).name
    if file.exists():
        return
    _folder().mkdir(exist_ok=True)
    draft = _folder() / f".{uuid.uuid4().hex}"
    try:
        draft.touch(0o600)
        draft.write_bytes(content)
        make_durable([draft])
        draft.rename(file)
    finally:
        draft.unlink(missing_ok=True)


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


def may_have_calls() -> bool:
    """Say, without waiting, whether any web process may have calls that are not stored yet."""
    return peers.are_possible() or bool(waiting())


def wait_for_earlier_calls() -> None:
    """Wait until the calls that any web process has answered are stored."""
    with peers.asking("calls", seconds=_READER_WAITS_SECONDS):
        wait_for_calls_here()


def wait_for_calls_elsewhere() -> None:
    peers.ask("calls", seconds=_READER_WAITS_SECONDS)


def wait_for_calls_here() -> None:
    """Wait until this folder's calls are stored, but not for a backlog, which would slow pages."""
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
