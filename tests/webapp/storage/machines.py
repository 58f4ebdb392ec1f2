"""Stands the test's process on other machines: with another folder, store or inference server."""

import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from webapp.core.storage.adapter_sync import AdapterSync
from webapp.core.storage.backends import storages_for
from webapp.core.storage.errors import StoreUnavailable

WEIGHTS = "adapter_model.safetensors"


def use_store(settings, url):
    settings.STORAGE_URL = url
    settings.STORAGES = storages_for(url)


def use_empty_folder(settings):
    settings.HOME = Path(tempfile.mkdtemp(dir=settings.HOME.parent))


def names_in(source, folder):
    return [file.name.removeprefix(f"{folder}/") for file in source.walk(folder)]


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"]


def damage(bucket, name):
    """Change a stored file's content, and leave it the hash that it was written with."""
    stored = bucket.bucket.Object(f"{bucket.location}/{name}")
    stored.put(Body=bucket.read(name)[:-1] + b"?", Metadata=stored.metadata)


def sync_once(sync):
    sync.look()
    sync.finish()


@contextmanager
def syncing(bucket, folder):
    """Do what `tracewheel sync-adapters` does, in a thread."""
    sync = AdapterSync(bucket, Path(folder))
    stop = threading.Event()

    def keep_looking():
        while not stop.wait(0.05):
            with suppress(StoreUnavailable):
                sync.look()

    thread = threading.Thread(target=keep_looking)
    thread.start()
    try:
        yield sync
    finally:
        stop.set()
        thread.join()
        sync.finish()
