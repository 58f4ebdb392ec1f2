"""The data folder."""

import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from learning.clients.vllm.permissions import make_shared_folder, share
from learning.errors import UserError

DATABASE_FILE = "tracewheel.sqlite3"
_PRIVATE_FOLDERS = ("broker", "runs", "spool", "uploads")
_OWN_NAMES = (*_PRIVATE_FOLDERS, DATABASE_FILE, "secret-key", "routing.", "changed")
_OWNER_ONLY = 0o700
_OTHERS_PASS_THROUGH = 0o711


def data_folder() -> Path:
    home = Path(os.environ.get("TRACEWHEEL_HOME") or user_data_path("tracewheel")).expanduser()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "broker").mkdir(exist_ok=True)
        _open_the_way_to_adapters(home)
    except OSError as error:
        raise UserError(
            f"Cannot use the data folder {home} ({error.strerror}): set TRACEWHEEL_HOME to a "
            "folder that you can write to."
        ) from error
    return home.resolve()


def _open_the_way_to_adapters(home: Path) -> None:
    """Let other users reach `adapters`, as vLLM may have to, and nothing else.

    A folder that the operator has shared keeps its permissions, and so does one with others' files.
    """
    adapters = home / "adapters"
    # Another user may own some of this, and the folder then stays as closed as it is.
    with suppress(OSError):
        make_shared_folder(adapters)
        share(adapters)
        if stat.S_IMODE(home.stat().st_mode) not in (_OWNER_ONLY, _OTHERS_PASS_THROUGH):
            return
        # These are made now, since the umask would decide who can read them later.
        for name in _PRIVATE_FOLDERS:
            (home / name).mkdir(_OWNER_ONLY, exist_ok=True)
        if not os.environ.get("DATABASE_URL") and not (home / DATABASE_FILE).exists():
            (home / DATABASE_FILE).touch(0o600)
        entries = [entry for entry in home.iterdir() if entry != adapters]
        own = [entry for entry in entries if _is_own(entry)]
        for entry in own:
            # SQLite's side files come and go.
            with suppress(FileNotFoundError):
                entry.chmod(entry.stat().st_mode & _OWNER_ONLY)
        home.chmod(_OTHERS_PASS_THROUGH if own == entries else _OWNER_ONLY)


def _is_own(entry: Path) -> bool:
    return not entry.is_symlink() and (entry.name.startswith(_OWN_NAMES) or entry.suffix == ".lock")


def stored_secret_key(home: Path) -> str:
    file = home / "secret-key"
    with FileLock(home / "secret-key.lock"):
        if not file.exists() or not file.read_text():
            file.touch(mode=0o600)
            file.write_text(secrets.token_urlsafe(50))
        return file.read_text()
