"""Moves a data folder's files to a bucket.

The files are copied and read back, then the database is switched over, and only then are they
deleted. So after an interruption either the folder or the bucket is whole, and is the one in use.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.template.defaultfilters import pluralize

from learning.errors import UserError
from webapp.core.routing_stamp import mark_changed
from webapp.core.storage.base import sha256_of, sha256_of_file
from webapp.core.storage.errors import DamagedFile
from webapp.core.storage.files import bucket
from webapp.core.storage.local import FolderStore
from webapp.core.storage.manifests import write_manifests
from webapp.core.storage.names import ADAPTERS, FOLDERS
from webapp.deployments.delivery import update_wanted
from webapp.deployments.models import Adapter
from webapp.operations import installation, status
from webapp.operations.backups import lasting_files
from webapp.operations.store_checks import adapters_without_files

if TYPE_CHECKING:
    from webapp.core.storage.s3 import BucketStore


def move_to_bucket(report: Callable[[str], None]) -> str:
    """Move the files, and return a summary. `report` is told of each."""
    remote = bucket()
    if remote is None:
        raise UserError(
            "Set TRACEWHEEL_STORAGE_URL to the s3://BUCKET/PREFIX to move the files to."
        )
    installation.check_secret_key()
    folder = FolderStore()
    names = lasting_files(folder)

    if _has_been_switched(remote, names):
        _copy_all(_of_absent_adapters(names), remote, report)
        summary = f"The files are in {remote.address()} already."
    else:
        _check_can_move(folder)
        # From here on, no process starts on a bucket that is only half filled.
        installation.adopt_folder()
        _copy_all(names, remote, report)
        installation.adopt_files()
        summary = f"Moved {len(names):,} file{pluralize(len(names))} to {remote.address()}."

    update_wanted()
    for name in FOLDERS:
        folder.delete_folder(name)
        if folder.walk(name):
            raise UserError(f"{summary} Delete what is left in {folder.address(name)} by hand.")
    mark_changed()
    return summary


def _has_been_switched(remote: "BucketStore", names: list[str]) -> bool:
    """Say whether an earlier move came as far as deleting. The bucket's files may be newer now."""
    current = installation.recorded_installation()
    if current is None or not current.storage_url:
        return False
    if not installation.has_marker(remote, current):
        raise UserError(
            f"This installation's files are in {current.storage_url} already. To change buckets, "
            "copy them with your store's own tool."
        )
    if names and not installation.has_marker(FolderStore(), current):
        raise UserError(f"The files in {settings.HOME} are not this installation's.")
    return True


def _check_can_move(folder: FolderStore) -> None:
    if process := status.living().first():
        raise UserError(
            f"Tracewheel is running ({process.name}). Stop every process, wait 30 seconds, and "
            "run this again."
        )
    current = installation.recorded_installation()
    installation.check_bucket_is_free()

    adapters = set(Adapter.objects.values_list("name", flat=True))
    lacks_adapters = bool(adapters) and adapters.isdisjoint(folder.listdir(ADAPTERS)[0])
    is_marked = current is not None and installation.has_marker(folder, current)
    should_be_marked = current is not None and not installation.uses_sqlite()
    if not is_marked and (should_be_marked or lacks_adapters):
        raise UserError(
            f"{settings.HOME} does not hold this database's files. Set TRACEWHEEL_HOME to the "
            "folder that does. If they are lost for good, run `tracewheel adopt files`."
        )


def _of_absent_adapters(names: list[str]) -> list[str]:
    """Keep the files of the adapters that the bucket lacks. Those never change, unlike a run's."""
    folders = tuple(f"{ADAPTERS}/{adapter}/" for adapter in adapters_without_files())
    return [name for name in names if name.startswith(folders)]


def _copy_all(names: list[str], remote: "BucketStore", report: Callable[[str], None]) -> None:
    for number, name in enumerate(names, start=1):
        report(f"{number} of {len(names)}: {name}")
        _copy(name, Path(settings.HOME, name), remote)
    write_manifests(remote, names)


def _copy(name: str, file: Path, remote: "BucketStore") -> None:
    """Upload a file unless it is there already, and check what the bucket gives back."""
    try:
        expected = sha256_of_file(file)
        if _holds(remote, name, expected):
            return
        remote.upload(name, file)
        if _holds(remote, name, expected):
            return
    except OSError as error:
        raise UserError(f"Cannot copy {file} ({error.strerror}). Nothing was deleted.") from error
    raise UserError(f"{remote.address(name)} does not read back as written. Nothing was deleted.")


def _holds(remote: "BucketStore", name: str, sha256: str) -> bool:
    try:
        if remote.stored_hash(name) != sha256:
            return False
        with remote.reading(name) as stream:
            return sha256_of(stream) == sha256
    except (FileNotFoundError, DamagedFile):
        return False
