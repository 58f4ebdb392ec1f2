"""Stores an adapter's folder, and gives it back as a folder of this machine."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from learning.clients.vllm.permissions import make_readable, make_readable_folder
from webapp.core.storage.files import bucket, store, working_path
from webapp.core.storage.manifests import download_folder, upload_folder
from webapp.core.storage.scratch import temporary_folder

_READ_ONLY = 0o444


def save_folder(name: str, folder: Path) -> None:
    """Store a copy of a folder under a new name. After a failure, the caller deletes that."""
    if remote := bucket():
        upload_folder(remote, name, folder)
        return

    destination = Path(store().path(name))
    make_readable_folder(destination.parent)
    shutil.copytree(folder, destination)
    make_readable(destination)
    for file in destination.iterdir():
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
        file.chmod(_READ_ONLY)


@contextmanager
def local_folder(name: str, only: Collection[str] = ()) -> Iterator[Path]:
    """Yield a stored folder as one of this machine, with the same last name, for reading.

    From a bucket, `only` the files named are fetched, if any are. A folder that is not whole there
    raises `DamagedFile`.
    """
    remote = bucket()
    if remote is None:
        yield working_path(name)
        return

    with temporary_folder() as parent:
        folder = parent / PurePosixPath(name).name
        download_folder(remote, name, folder, only)
        yield folder
