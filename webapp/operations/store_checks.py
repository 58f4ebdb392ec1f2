"""The doctor's checks of the store, and of the adapters in it."""

import uuid
from collections.abc import Iterator
from contextlib import suppress

from webapp.core.storage.errors import DamagedFile, StoreUnavailable
from webapp.core.storage.files import bucket, store
from webapp.core.storage.folders import local_folder
from webapp.core.storage.manifests import MANIFEST
from webapp.core.storage.names import ADAPTERS, UPLOADS
from webapp.deployments.models import Adapter


def try_store() -> None:
    """Do each thing that Tracewheel does with a bucket, or raise `UserError`."""
    # The sweep of uploads removes this, if the doctor is killed meanwhile.
    folder = f"{UPLOADS}/doctor-{uuid.uuid4().hex}"
    store().walk(folder)
    store().write(f"{folder}/test", b"test")
    store().read(f"{folder}/test")
    store().delete_folder(folder)


def keeps_deleted_files() -> bool:
    """Say whether the bucket is known to have versioning on."""
    remote = bucket()
    # Not every server answers this, and the credentials need not be allowed to ask.
    with suppress(StoreUnavailable, FileNotFoundError):
        return remote is not None and remote.keeps_deleted_files()
    return False


def adapters_without_files() -> list[str]:
    """Return the names of the adapters whose weights are missing from the store."""
    needed = ["adapter_model.safetensors"]
    if bucket():
        needed.append(MANIFEST)
    stored = {file.name for file in store().walk(ADAPTERS)}
    return [
        adapter.name
        for adapter in Adapter.objects.only("name")
        if any(f"{adapter.stored_as}/{file}" not in stored for file in needed)
    ]


def damage_to_served_adapters() -> Iterator[str]:
    """Download the champions' adapters and the loaded ones, and yield what is wrong with each."""
    placed = Adapter.objects.filter(placements__isnull=False)
    champions = Adapter.objects.filter(candidate__champion__isnull=False)
    for adapter in (placed | champions).only("name").distinct():
        try:
            with local_folder(adapter.stored_as):
                pass
        except DamagedFile as error:
            yield str(error)
