"""Gets adapters from a bucket to the replicas' own disks.

A small file under `adapters/.wanted/` asks for an adapter. `tracewheel sync-adapters`, beside each
server, keeps a copy of it for as long as that file exists. With no bucket, the servers read the
data folder, and nothing here has anything to do.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from learning.clients.inference import AdapterRefused, InferenceClient
from learning.clients.vllm.arrival import ArrivalDeadline, load_on_arrival
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import bucket, patiently, store, working_path
from webapp.core.storage.folders import save_folder
from webapp.core.storage.names import ADAPTERS, WANTED
from webapp.deployments.models import Adapter
from webapp.deployments.training_adapters import TRAINING_FOLDER

# An adapter that was asked for, and that no replica has loaded, stays wanted for this long.
_WANTED_FOR = timedelta(minutes=10)
_SECONDS_BETWEEN_REQUESTS = 30
_requested_at: dict[str, float] = {}


def arrival_seconds(at_most: float = float("inf")) -> float:
    """Return how long to wait for an adapter to reach a replica."""
    return min(settings.ADAPTER_WAIT_SECONDS, at_most) if bucket() else 0


def request_copies(name: str, base_model: str) -> None:
    """Ask that an adapter be brought to the replicas. `name` is its folder within `adapters/`."""
    if remote := bucket():
        remote.write(f"{WANTED}/{name}", base_model.encode())


async def load_adapter(
    client: InferenceClient, *, name: str, base_model: str, path: str, seconds: float
) -> None:
    """Load an adapter on demand. If the server lacks its files, ask for them, and wait so long.

    A server that has them needs no store.
    """
    try:
        await client.ensure_adapter(name, path)
    except AdapterRefused as error:
        if not (error.lacks_files and seconds):
            raise
    else:
        return

    # Many of the gateway's calls can come here at once, and one request does for all.
    now = time.monotonic()
    if name not in _requested_at or now - _requested_at[name] > _SECONDS_BETWEEN_REQUESTS:
        _requested_at[name] = now
        try:
            await asyncio.to_thread(request_copies, name, base_model)
        except StoreUnavailable:
            _requested_at.pop(name, None)
            raise
    await load_on_arrival(client, name, path, ArrivalDeadline(seconds))


@contextmanager
def delivering(base_model: str, adapter: Path) -> Iterator[None]:
    """Have the replicas hold a job's own adapter, which is in the job's working folder."""
    if bucket() is None:
        yield
        return

    name = adapter.relative_to(working_path(ADAPTERS)).as_posix()
    try:
        patiently(lambda: save_folder(f"{ADAPTERS}/{name}", adapter))
        patiently(lambda: request_copies(name, base_model))
        yield
    finally:
        # What cannot be deleted now goes with the job's folder.
        with suppress(StoreUnavailable):
            store().delete(f"{WANTED}/{name}")
            store().delete_folder(f"{ADAPTERS}/{name}")


def training_folders() -> list[str]:
    """Return the names of the folders in which jobs have published adapters."""
    folders, _ = store().listdir(f"{ADAPTERS}/{TRAINING_FOLDER}")
    return folders


def remove_training_folder(name: str) -> None:
    """Delete all that one job has published, from the store and so from the replicas."""
    store().delete_folder(f"{WANTED}/{TRAINING_FOLDER}/{name}")
    store().delete_folder(f"{ADAPTERS}/{TRAINING_FOLDER}/{name}")


def update_wanted() -> None:
    """Keep wanted the adapters that a replica has loaded, and let go of the others.

    vLLM reads a loaded adapter from disk again after evicting it, so the files must stay.
    """
    remote = bucket()
    if remote is None:
        return
    requested_at = {
        file.name.removeprefix(f"{WANTED}/"): file.modified_at for file in remote.walk(WANTED)
    }
    placed = Adapter.objects.filter(placements__isnull=False)
    base_models = dict(placed.values_list("name", "base_model"))

    for name in base_models.keys() - requested_at.keys():
        request_copies(name, base_models[name])
    for name in requested_at.keys() - base_models.keys():
        is_a_jobs_own = name.startswith(f"{TRAINING_FOLDER}/")
        if not is_a_jobs_own and timezone.now() - requested_at[name] > _WANTED_FOR:
            remote.delete(f"{WANTED}/{name}")
