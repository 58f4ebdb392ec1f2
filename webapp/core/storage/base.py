"""What Tracewheel needs of a store, beyond Django's storage API."""

import hashlib
from contextlib import AbstractContextManager
from datetime import datetime
from io import BufferedReader
from pathlib import Path
from typing import IO, NamedTuple, cast

from django.core.files import File
from django.core.files.storage import Storage

_CHUNK_BYTES = 1 << 20


class StoredFile(NamedTuple):
    """One entry of a listing."""

    name: str
    """Its whole name in the store."""
    size: int
    modified_at: datetime


class Store(Storage):
    """A storage in which `save` replaces a file in one step, so that none is ever seen in part.

    Opening an absent file raises `FileNotFoundError`. An absent folder is an empty one.
    """

    def address(self, name: str = "") -> str:
        """Return the path or URL by which a person would find a file."""
        raise NotImplementedError

    def walk(self, folder: str) -> list[StoredFile]:
        """Return the files in a folder and all its subfolders, sorted by name."""
        raise NotImplementedError

    def delete_folder(self, folder: str) -> None:
        """Delete a folder with all that is in it."""
        raise NotImplementedError

    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """Return a stream whose content becomes the file, unless the block raises."""
        raise NotImplementedError

    def reading(self, name: str) -> BufferedReader:
        """Open a file as a plain stream that can seek. The caller closes it."""
        return cast(BufferedReader, self.open(name).file)

    def read(self, name: str) -> bytes:
        """Return all of a small file."""
        with self.reading(name) as stream:
            return stream.read()

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as stream:
            stream.write(content)

    def upload(self, name: str, file: Path) -> None:
        """Store a copy of a file of this machine."""
        with file.open("rb") as stream:
            self.save(name, File(stream))

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name


def sha256_of(stream: IO[bytes]) -> str:
    """Return the hash of a whole stream, and leave the stream at its start."""
    digest = hashlib.sha256()
    stream.seek(0)
    while chunk := stream.read(_CHUNK_BYTES):
        digest.update(chunk)
    stream.seek(0)
    return digest.hexdigest()


def sha256_of_file(file: Path) -> str:
    with file.open("rb") as stream:
        return sha256_of(stream)
