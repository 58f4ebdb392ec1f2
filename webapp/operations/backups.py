"""A backup is a zip file: a manifest, each table as JSON Lines, and the store's files."""

import json
import logging
import os
import shutil
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection
from django.template.defaultfilters import pluralize
from django.utils import timezone

from learning.errors import UserError
from webapp.core import bootstrap
from webapp.core.configuration import read_configuration
from webapp.core.data_folder import DATABASE_FILE
from webapp.core.routing_stamp import mark_changed
from webapp.core.storage.base import Store
from webapp.core.storage.errors import DamagedFile
from webapp.core.storage.files import bucket, store
from webapp.core.storage.manifests import MANIFEST, stays_inside, write_manifests
from webapp.core.storage.names import ADAPTERS, FOLDERS, MARKERS, WANTED
from webapp.deployments.actions import move_built_in_to_upstream
from webapp.deployments.training_adapters import TRAINING_FOLDER
from webapp.gateway.recorder import store_spooled
from webapp.operations import installation, tables
from webapp.operations.installation import key_fingerprint
from webapp.operations.models import Installation
from webapp.operations.store_checks import adapters_without_files
from webapp.projects.models import Project

logger = logging.getLogger(__name__)

_FORMAT = 1
_MANIFEST = "tracewheel-backup.json"
_SIGNS_OF_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
)


def lasting_files(source: Store) -> list[str]:
    """Return the names of the files that a backup or a move takes. The others are made again."""
    passing_folders = (f"{ADAPTERS}/{TRAINING_FOLDER}/", f"{WANTED}/")
    return [
        file.name
        for folder in FOLDERS
        for file in source.walk(folder)
        if not file.name.startswith(passing_folders)
        and not file.name.endswith((f"/{MANIFEST}", ".partial"))
    ]


def _summary(counts: dict[str, int]) -> str:
    nouns = {
        "projects.Project": "project",
        "traces.Trace": "trace",
        "traces.Label": "label",
        "deployments.Adapter": "adapter",
    }
    parts = []
    for model, noun in nouns.items():
        count = counts[model]
        parts.append(f"{count:,} {noun}{pluralize(count)}")
    return ", ".join(parts)


def write_backup(file: Path) -> str:
    """Write a backup to a new file, and return a summary of what it holds."""
    if file.exists():
        raise UserError(f"{file} exists: name a new file.")
    if not Project.objects.exists():
        raise UserError("This installation has no project: check TRACEWHEEL_HOME and DATABASE_URL.")
    if lost := adapters_without_files():
        logger.warning("%s adapters have no files here, such as %s.", len(lost), lost[0])
    store_spooled()
    draft = file.with_name(f"{file.name}.partial")
    try:
        draft.touch(0o600)
        with draft.open("wb") as output:
            with zipfile.ZipFile(
                output, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive:
                manifest = _write(archive)
            output.flush()
            os.fsync(output.fileno())
        draft.rename(file)
    except OSError as error:
        raise UserError(f"Cannot write {file} ({error.strerror}).") from error
    finally:
        with suppress(OSError):
            draft.unlink()
    return _summary(manifest["rows"])


def _write(archive: zipfile.ZipFile) -> dict[str, Any]:
    manifest = {"format": _FORMAT, "made_at": timezone.now().isoformat()} | tables.dump(archive)
    # Files come after the rows, since an adapter's files exist before its row does.
    for name in lasting_files(store()):
        _pack(archive, name)
    manifest["entries"] = archive.namelist()
    manifest["key_fingerprint"] = key_fingerprint(settings.SECRET_KEY)
    if not read_configuration().secret_key:
        manifest["secret_key"] = settings.SECRET_KEY
    archive.writestr(_MANIFEST, json.dumps(manifest, indent=2))
    return manifest


def _pack(archive: zipfile.ZipFile, name: str) -> None:
    try:
        stream = store().reading(name)
    except FileNotFoundError:
        return
    except DamagedFile as error:
        logger.warning("%s It is left out of the backup.", error)
        return
    with stream, archive.open(f"files/{name}", "w", force_zip64=True) as packed:
        shutil.copyfileobj(stream, packed)


def restore_backup(file: Path) -> str:
    """Restore a backup into a new installation, and return a summary of what it held."""
    try:
        with zipfile.ZipFile(file) as archive, bootstrap.migration_lock():
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] != _FORMAT:
                raise UserError("This backup is from a later Tracewheel: upgrade first.")
            key = _secret_key(manifest)
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"{damaged} is damaged")
            if absent := set(manifest["entries"]) - set(archive.namelist()):
                raise zipfile.BadZipFile(f"{min(absent)} is missing")
            tables.prepare(manifest["migrations"])
            _refuse_bucket_in_use()
            if key != settings.SECRET_KEY:
                _adopt_secret_key(key)
            _unpack(archive)
            tables.load(archive, manifest["migrations"], manifest["rows"])
            move_built_in_to_upstream()
            installation.adopt_secret_key(key)
            installation.adopt_files()
    except OSError as error:
        raise UserError(f"Cannot restore {file}: {error.strerror or error}.") from error
    except _SIGNS_OF_DAMAGE as error:
        raise UserError(f"{file} is not a whole Tracewheel backup ({error}).") from error
    except DatabaseError as error:
        raise UserError(f"The database refused the backup: {str(error).splitlines()[0]}") from error
    mark_changed()
    return _summary(manifest["rows"])


def _refuse_bucket_in_use() -> None:
    remote = bucket()
    if remote is None:
        return
    # A backup of an earlier release has not brought this table yet.
    if Installation._meta.db_table in connection.introspection.table_names():
        installation.check_bucket_is_free()
    elif remote.walk(MARKERS):
        raise installation.bucket_is_taken(remote)


def _secret_key(manifest: dict[str, Any]) -> str:
    """Return the backup's secret key, on which its stored API keys and pseudonyms depend."""
    key: str = read_configuration().secret_key or manifest.get("secret_key", "")
    if not key or key_fingerprint(key) != manifest["key_fingerprint"]:
        raise UserError(
            "The backup was made with another secret key: set TRACEWHEEL_SECRET_KEY to that one. "
            "If it was never set, it is in the old data folder's secret-key file."
        )
    return key


def _adopt_secret_key(key: str) -> None:
    embedded = settings.HOME / DATABASE_FILE
    has_embedded = embedded.exists() and embedded.stat().st_size > 0
    has_adapters = any(settings.HOME.glob("adapters/[!.]*"))
    if has_adapters or (connection.vendor != "sqlite" and has_embedded):
        raise UserError(f"{settings.HOME} is another installation's: set a new TRACEWHEEL_HOME.")
    # A database that is not named now may still depend on the old one.
    file = settings.HOME / "secret-key"
    shutil.copy(file, f"{file}.{key_fingerprint(settings.SECRET_KEY)[:8]}")
    file.write_text(key)


def _unpack(archive: zipfile.ZipFile) -> None:
    names = []
    for entry in archive.namelist():
        top_folder, _, name = entry.partition("/")
        if top_folder == "files" and name.split("/")[0] in FOLDERS and stays_inside(name):
            with archive.open(entry) as packed, store().writing(name) as output:
                shutil.copyfileobj(packed, output)
            names.append(name)
    if remote := bucket():
        write_manifests(remote, names)
