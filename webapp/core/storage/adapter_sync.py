"""Keeps a folder beside an inference server in step with the adapters that are wanted.

This needs only the bucket, which it never writes to. It uses no database and no data folder.
"""

import logging
import shutil
import time
import uuid
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from learning.clients.vllm.permissions import (
    make_readable,
    make_readable_folder,
    make_tree_readable,
)
from webapp.core.storage.errors import DamagedFile, StoreUnavailable
from webapp.core.storage.manifests import (
    MANIFEST,
    download_folder,
    read_manifest,
    stays_inside,
)
from webapp.core.storage.names import ADAPTERS, TEMPLATES, WANTED
from webapp.core.storage.s3 import BucketStore

logger = logging.getLogger(__name__)

# Several, so that a run's next policy does not wait behind a large adapter.
_DOWNLOADS_AT_ONCE = 4
_INCOMING = ".incoming"
_POLICIES = ".training/"
# A run publishes a policy at each step, so the next one is expected for this long after one.
_EXPECT_POLICY_SECONDS = 600
# An adapter that was let go of just as a server loaded it is asked for again within this time.
_GRACE_SECONDS = 60
_TEMPLATE_SECONDS = 30
_FIRST_RETRY_SECONDS = 2
_LONGEST_RETRY_SECONDS = 120

_Signature = list[tuple[Path, int, int]]
"""The size and the time of change of each file of a copy."""


@dataclass
class _Failure:
    cause: str
    retry_at: float
    pause: float


class AdapterSync:
    """Brings and removes copies. It removes only folders that it made, which have a manifest."""

    def __init__(
        self, bucket: BucketStore, folder: Path, base_models: Collection[str] = ()
    ) -> None:
        """With `base_models`, only the adapters of those are brought."""
        self._bucket = bucket
        self._folder = folder
        self._base_models = base_models
        self._pool = ThreadPoolExecutor(_DOWNLOADS_AT_ONCE)
        self._base_model_of: dict[str, str] = {}
        self._checked: dict[str, _Signature] = {}
        self._under_way: dict[str, Future[_Signature]] = {}
        self._failures: dict[str, _Failure] = {}
        self._unwanted_since: dict[str, float] = {}
        self._expects_policy_until = 0.0
        self._templates_due_at = 0.0

        make_readable_folder(folder)
        shutil.rmtree(folder / _INCOMING, ignore_errors=True)

    @property
    def expects_policy(self) -> bool:
        """Whether a run is sampling on the servers, and so waits for each copy."""
        return time.monotonic() < self._expects_policy_until

    @property
    def problems(self) -> list[str]:
        """Why each wanted adapter that is not here could not be brought."""
        return [failure.cause for failure in self._failures.values()]

    def look(self) -> None:
        """Start to bring what is missing or damaged, and remove what is no longer wanted."""
        self._collect()
        wanted = self._wanted()
        self._remove_unwanted(wanted)
        self._failures = {name: self._failures[name] for name in wanted & self._failures.keys()}
        for name in sorted(wanted):
            if name.startswith(_POLICIES) and name not in self._checked:
                self._expects_policy_until = time.monotonic() + _EXPECT_POLICY_SECONDS
            if self._needs_bringing(name):
                self._under_way[name] = self._pool.submit(self._bring, name)
        self._bring_templates()

    def finish(self) -> None:
        """Wait for the copies that are under way."""
        wait(self._under_way.values())
        self._collect()

    def _wanted(self) -> set[str]:
        listed = [file.name.removeprefix(f"{WANTED}/") for file in self._bucket.walk(WANTED)]
        names = set(filter(stays_inside, listed))
        if not self._base_models:
            return names

        known = {name: self._base_model_of[name] for name in names & self._base_model_of.keys()}
        for name in names - known.keys():
            with suppress(FileNotFoundError, DamagedFile):
                known[name] = self._bucket.read(f"{WANTED}/{name}").decode(errors="replace")
        self._base_model_of = known
        return {name for name, base_model in known.items() if base_model in self._base_models}

    def _needs_bringing(self, name: str) -> bool:
        if name in self._under_way:
            return False
        if failure := self._failures.get(name):
            return time.monotonic() >= failure.retry_at
        return self._checked.get(name) != _signature_of(self._folder / name)

    def _bring(self, name: str) -> _Signature:
        """Make the copy whole. A server sees a new one appear in one step, after its check."""
        copy = self._folder / name
        stored_as = f"{ADAPTERS}/{name}"
        if copy.exists():
            signature = _signature_of(copy)
            if read_manifest(self._bucket, stored_as).matches(copy):
                return signature
            logger.warning("The copy of %s is damaged, and is fetched again.", name)
            # Until then, a server had better find nothing than the wrong weights.
            self._discard(copy)

        draft = self._new_incoming()
        try:
            manifest = download_folder(self._bucket, stored_as, draft)
            (draft / MANIFEST).write_text(manifest.model_dump_json())
            make_tree_readable(draft)
            make_readable_folder(copy.parent)
            draft.rename(copy)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        logger.info("Brought %s.", name)
        return _signature_of(copy)

    def _collect(self) -> None:
        """Note how each copy that has ended went."""
        for name in [name for name, future in self._under_way.items() if future.done()]:
            try:
                self._checked[name] = self._under_way.pop(name).result()
                self._failures.pop(name, None)
            except (DamagedFile, StoreUnavailable, OSError) as error:
                self._note_failure(name, error)

    def _note_failure(self, name: str, error: Exception) -> None:
        cause = f"Could not bring {name}. {error}"
        earlier = self._failures.get(name)
        pause = float(_FIRST_RETRY_SECONDS)
        if earlier and not isinstance(error, StoreUnavailable):
            pause = min(earlier.pause * 2, _LONGEST_RETRY_SECONDS)
        if earlier is None or earlier.cause != cause:
            logger.error("%s", cause)
        self._failures[name] = _Failure(cause, time.monotonic() + pause, pause)

    def _remove_unwanted(self, wanted: set[str]) -> None:
        manifests = [
            *self._folder.glob(f"[!.]*/{MANIFEST}"),
            *self._folder.glob(f"{_POLICIES}*/*/{MANIFEST}"),
        ]
        copies = {file.parent.relative_to(self._folder).as_posix() for file in manifests}
        now = time.monotonic()
        unwanted = copies - wanted - self._under_way.keys()
        self._unwanted_since = {name: self._unwanted_since.get(name, now) for name in unwanted}

        for name, since in self._unwanted_since.items():
            if name.startswith(_POLICIES) or now - since >= _GRACE_SECONDS:
                self._discard(self._folder / name)
                self._checked.pop(name, None)
                logger.info("Removed %s.", name)
        if not self._under_way:
            for jobs_folder in self._folder.glob(f"{_POLICIES}*"):
                # Only an empty folder goes.
                with suppress(OSError):
                    jobs_folder.rmdir()

    def _bring_templates(self) -> None:
        if time.monotonic() < self._templates_due_at:
            return
        for stored in self._bucket.walk(TEMPLATES):
            name = stored.name.removeprefix(f"{ADAPTERS}/")
            if stays_inside(name):
                self._bring_template(stored.name, self._folder / name)
        self._templates_due_at = time.monotonic() + _TEMPLATE_SECONDS

    def _bring_template(self, stored_as: str, file: Path) -> None:
        template = self._bucket.read(stored_as)
        if file.is_file() and file.read_bytes() == template:
            return
        draft = self._new_incoming()
        draft.write_bytes(template)
        make_readable(draft)
        make_readable_folder(file.parent)
        draft.replace(file)

    def _discard(self, copy: Path) -> None:
        """Remove a copy, which a server never sees in part."""
        shutil.rmtree(copy.rename(self._new_incoming()), ignore_errors=True)

    def _new_incoming(self) -> Path:
        """Return an unused path on the same disk, at which no server looks."""
        (self._folder / _INCOMING).mkdir(exist_ok=True)
        return self._folder / _INCOMING / uuid.uuid4().hex


def _signature_of(copy: Path) -> _Signature:
    """Return what changes whenever a copy does. Hashing it at each look would cost too much."""
    signature = []
    for path in sorted(copy.rglob("*")):
        with suppress(FileNotFoundError):
            status = path.stat()
            signature.append((path, status.st_size, status.st_ctime_ns))
    return signature
