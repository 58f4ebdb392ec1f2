"""Each process's own space in the data folder, for copies of a bucket's files.

A process holds a lock on its space. So any other can tell that it has died, and clear up after it.
"""

import atexit
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from django.conf import settings
from filelock import BaseFileLock, FileLock

SCRATCH = "scratch"

_own_name = uuid.uuid4().hex
# A lock is released when nothing refers to it any more.
_held_locks: dict[Path, BaseFileLock] = {}
_first_use = threading.Lock()


def own_scratch() -> Path:
    """Return this process's space, which is removed when the process ends."""
    folder = Path(settings.HOME, SCRATCH, _own_name)
    with _first_use:
        folder.parent.mkdir(0o700, exist_ok=True)
        if folder not in _held_locks:
            lock = _lock_of(folder)
            lock.acquire()
            _held_locks[folder] = lock
            atexit.register(_remove, folder)
        folder.mkdir(exist_ok=True)
    return folder


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=own_scratch()) as folder:
        yield Path(folder)


def remove_abandoned_scratch() -> None:
    """Remove the space of each process that was killed."""
    for folder in Path(settings.HOME, SCRATCH).glob("*"):
        if folder.is_dir() and folder.name != _own_name:
            # `Timeout`, which a living process's lock raises, is an `OSError`.
            with suppress(OSError), _lock_of(folder):
                _remove(folder)


def _lock_of(folder: Path) -> BaseFileLock:
    return FileLock(folder.with_suffix(".lock"), blocking=False, thread_local=False)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
