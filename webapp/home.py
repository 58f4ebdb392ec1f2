"""The data folder."""

import os
import secrets
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from learning.errors import UserError


def data_folder() -> Path:
    home = Path(os.environ.get("TRACEWHEEL_HOME") or user_data_path("tracewheel")).expanduser()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "broker").mkdir(exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot use the data folder {home} ({error.strerror}): set TRACEWHEEL_HOME to a "
            "folder that you can write to."
        ) from error
    return home.resolve()


def stored_secret_key(home: Path) -> str:
    file = home / "secret-key"
    with FileLock(home / "secret-key.lock"):
        if not file.exists() or not file.read_text():
            file.touch(mode=0o600)
            file.write_text(secrets.token_urlsafe(50))
        return file.read_text()
