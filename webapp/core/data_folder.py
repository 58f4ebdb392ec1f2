"""Creates the data folder, sets who may read what in it, and keeps the secret key there."""

import secrets
import stat
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from learning.clients.vllm.permissions import make_readable, make_readable_folder
from learning.errors import UserError
from webapp.core.configuration import read_configuration
from webapp.core.storage.names import ADAPTER_IMPORTS, MARKERS, RUNS, UPLOADS

DATABASE_FILE = "tracewheel.sqlite3"
SERVED_ADAPTERS = "served-adapters"
"""With an object store, the folder to which `tracewheel up` brings its own servers' adapters."""
_PRIVATE_FOLDERS = (ADAPTER_IMPORTS, MARKERS, RUNS, UPLOADS, "broker", "scratch", "spool")
_OWN_NAMES = (
    *_PRIVATE_FOLDERS,
    DATABASE_FILE,
    "secret-key",
    "routing.",
    "changed",
    SERVED_ADAPTERS,
)
_OWNER_ONLY = 0o700
_OTHERS_PASS_THROUGH = 0o711


def data_folder() -> Path:
    """Return the folder that TRACEWHEEL_HOME names, after creating it if need be."""
    configuration = read_configuration()
    home = configuration.home.expanduser()
    try:
        home.mkdir(mode=_OWNER_ONLY, parents=True, exist_ok=True)
        (home / "broker").mkdir(exist_ok=True)
        _share_only_adapters(home, uses_sqlite=not configuration.database_url)
    except OSError as error:
        raise UserError(
            f"Cannot use the data folder {home} ({error.strerror}): set TRACEWHEEL_HOME to a "
            "folder that you can write to."
        ) from error
    return home.resolve()


def _share_only_adapters(home: Path, *, uses_sqlite: bool) -> None:
    """Let other users reach `adapters`, as vLLM may have to, and nothing else.

    A folder that the operator has shared keeps its permissions, and so does one with others' files.
    """
    adapters = home / "adapters"
    # Another user may own some of this, and the folder then stays as closed as it is.
    with suppress(OSError):
        make_readable_folder(adapters)
        make_readable(adapters)
        if stat.S_IMODE(home.stat().st_mode) not in (_OWNER_ONLY, _OTHERS_PASS_THROUGH):
            return
        # These are made now, since the umask would decide who can read them later.
        for name in _PRIVATE_FOLDERS:
            (home / name).mkdir(_OWNER_ONLY, exist_ok=True)
        if uses_sqlite and not (home / DATABASE_FILE).exists():
            (home / DATABASE_FILE).touch(0o600)

        entries = [entry for entry in home.iterdir() if entry != adapters]
        own_entries = [entry for entry in entries if _is_own(entry)]
        for entry in own_entries:
            # SQLite's side files come and go.
            with suppress(FileNotFoundError):
                entry.chmod(entry.stat().st_mode & _OWNER_ONLY)
        home.chmod(_OTHERS_PASS_THROUGH if own_entries == entries else _OWNER_ONLY)


def _is_own(entry: Path) -> bool:
    """Say whether Tracewheel made this file or folder."""
    if entry.is_symlink():
        return False
    return entry.name.startswith(_OWN_NAMES) or entry.suffix == ".lock"


def stored_secret_key(home: Path) -> str:
    """Return the secret key in the data folder. The first process to ask for it creates it."""
    file = home / "secret-key"
    with FileLock(home / "secret-key.lock"):
        if not file.exists() or not file.read_text():
            file.touch(mode=0o600)
            file.write_text(secrets.token_urlsafe(50))
        return file.read_text()
