"""A backup is a zip file: a manifest, each table as JSON Lines, and the data folder's files."""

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
from django.utils.crypto import salted_hmac

from learning.clients.vllm.permissions import make_tree_readable
from learning.errors import UserError
from webapp.core import bootstrap
from webapp.core.configuration import read_configuration
from webapp.core.data_folder import DATABASE_FILE
from webapp.core.routing_stamp import mark_changed
from webapp.deployments.actions import move_built_in_to_upstream
from webapp.deployments.training_adapters import TRAINING_FOLDER
from webapp.gateway.recorder import store_spooled
from webapp.operations import tables
from webapp.operations.doctor import adapters_without_files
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
_FOLDERS = ("adapters", "runs", "uploads")


def _fingerprint(secret_key: str) -> str:
    return salted_hmac("backup", "", secret_key, algorithm="sha256").hexdigest()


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
    for folder in _FOLDERS:
        for path in sorted((settings.HOME / folder).rglob("*")):
            if path.is_file() and TRAINING_FOLDER not in path.parts:
                with suppress(FileNotFoundError):
                    archive.write(path, f"files/{path.relative_to(settings.HOME)}")
    manifest["entries"] = archive.namelist()
    manifest["key_fingerprint"] = _fingerprint(settings.SECRET_KEY)
    if not read_configuration().secret_key:
        manifest["secret_key"] = settings.SECRET_KEY
    archive.writestr(_MANIFEST, json.dumps(manifest, indent=2))
    return manifest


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
            if key != settings.SECRET_KEY:
                _adopt_secret_key(key)
            _unpack(archive)
            tables.load(archive, manifest["migrations"], manifest["rows"])
            move_built_in_to_upstream()
    except OSError as error:
        raise UserError(f"Cannot restore {file}: {error.strerror or error}.") from error
    except _SIGNS_OF_DAMAGE as error:
        raise UserError(f"{file} is not a whole Tracewheel backup ({error}).") from error
    except DatabaseError as error:
        raise UserError(f"The database refused the backup: {str(error).splitlines()[0]}") from error
    mark_changed()
    return _summary(manifest["rows"])


def _secret_key(manifest: dict[str, Any]) -> str:
    """Return the backup's secret key, on which its stored API keys and pseudonyms depend."""
    key: str = read_configuration().secret_key or manifest.get("secret_key", "")
    if not key or _fingerprint(key) != manifest["key_fingerprint"]:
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
    shutil.copy(file, f"{file}.{_fingerprint(settings.SECRET_KEY)[:8]}")
    file.write_text(key)


def _unpack(archive: zipfile.ZipFile) -> None:
    for name in archive.namelist():
        parts = name.split("/")
        if parts[0] == "files" and parts[1] in _FOLDERS and parts[-1] and ".." not in parts:
            path = settings.HOME.joinpath(*parts[1:])
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            with archive.open(name) as packed, path.open("wb") as output:
                shutil.copyfileobj(packed, output)
    for adapter in settings.HOME.glob("adapters/*"):
        make_tree_readable(adapter)
