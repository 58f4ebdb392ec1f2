"""The default store, which is the data folder."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage

from learning.clients.vllm.permissions import make_readable, make_readable_folder
from webapp.core.storage.base import Store, StoredFile
from webapp.core.storage.names import ADAPTERS


class FolderStore(Store, FileSystemStorage):
    """Keeps each file under its name in the data folder."""

    @property
    def location(self) -> str:
        return str(settings.HOME)

    def address(self, name: str = "") -> str:
        return self.path(name)

    def listdir(self, path: str) -> tuple[list[str], list[str]]:
        try:
            return super().listdir(path)
        except FileNotFoundError:
            return [], []

    def walk(self, folder: str) -> list[StoredFile]:
        files = []
        # Both `os.walk` and this loop pass over what another process deletes meanwhile.
        for parent, _, names in os.walk(self.path(folder), followlinks=True):
            for name in names:
                path = Path(parent, name)
                with suppress(FileNotFoundError):
                    status = path.stat()
                    modified_at = datetime.fromtimestamp(status.st_mtime, UTC)
                    stored_as = path.relative_to(self.path("")).as_posix()
                    files.append(StoredFile(stored_as, status.st_size, modified_at))
        return sorted(files)

    def delete_folder(self, folder: str) -> None:
        shutil.rmtree(self.path(folder), ignore_errors=True)

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        file = Path(self.path(name))
        is_for_servers = name.startswith(f"{ADAPTERS}/")
        if is_for_servers:
            make_readable_folder(file.parent)
        else:
            file.parent.mkdir(parents=True, exist_ok=True)

        draft = file.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if is_for_servers:
                make_readable(draft)
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def _save(self, name: str, content: "File[Any]") -> str:
        with self.writing(name) as stream:
            stream.writelines(content.chunks())
        return name
