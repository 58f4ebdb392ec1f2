"""Observes a release's public surfaces, and records those of commit 4c78c2e.

    mkdir ../earlier && git archive 4c78c2e | tar -x -C ../earlier
    python -m tests.compatibility.recording ../earlier

That release makes both files of the recording. `4c78c2e-data.tar.xz` holds a data folder in which
every feature was used, and `4c78c2e.json.xz` holds what the release showed on that folder. An
existing data folder is kept: delete its archive to make it again, which needs the embedding model.
"""

import json
import lzma
import os
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.compatibility.calls import call_everything
from tests.compatibility.furnish import furnish
from tests.compatibility.installation import HERE, MODEL, UPGRADE_ARCHIVE, Installation, unpack
from tests.compatibility.openapi import describe_routes
from tests.compatibility.provider import provider

DATA = HERE / "4c78c2e-data.tar.xz"
RECORDING = HERE / "4c78c2e.json.xz"
KEPT = ["tracewheel.sqlite3", "tracewheel.sqlite3-wal", "secret-key", "adapters", "runs/2/healthy"]


def observe(code, folder):
    """Return what the source tree `code` shows on a copy of the recorded data folder."""
    unpack(UPGRADE_ARCHIVE, folder, MODEL)
    unpack(DATA, folder, "home", "known.json")
    known = json.loads((folder / "known.json").read_text())
    installation = Installation(code, folder)
    observed = {}
    for part in ("settings", "commands"):
        observed |= json.loads(installation.python(HERE / "probe.py", part))
    with provider() as provider_url, installation.serving("web") as url:
        observed |= call_everything(url, known, provider_url)
    observed["routes"] = describe_routes(observed.pop("openapi"))
    return json.loads(json.dumps(observed).replace(str(installation.folder), "FOLDER"))


def recorded():
    return json.loads(lzma.decompress(RECORDING.read_bytes()))


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack_data(folder):
    with tarfile.open(DATA, "w:xz") as packed:
        for name in ["known.json", *(f"home/{name}" for name in KEPT)]:
            if (folder / name).exists():
                packed.add(folder / name, name, filter=without_owner)


def make_data(code, folder):
    installation = Installation(code, folder)
    # Writing synthetic tasks may have to download the embedding model.
    del installation.environment["HF_HUB_OFFLINE"]
    installation.environment = os.environ | installation.environment | {"DATABASE_URL": ""}
    (folder / "known.json").write_text(json.dumps(furnish(installation)))
    pack_data(folder)


def main(code):
    if not DATA.exists():
        with tempfile.TemporaryDirectory() as scratch:
            make_data(code, Path(scratch))
    with tempfile.TemporaryDirectory() as scratch:
        observed = observe(code, Path(scratch))
    RECORDING.write_bytes(lzma.compress(json.dumps(observed, indent=1).encode()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
