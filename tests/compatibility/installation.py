"""Runs the code of one release on a data folder, through its command alone."""

import os
import socket
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.support import wait_for

HERE = Path(__file__).parent
UPGRADE_ARCHIVE = HERE.parent / "e2e" / "upgrade" / "4c78c2e.tar.xz"
# A relative name keeps every path of this machine out of the database.
MODEL = "tiny-model"
COMMAND = ["-c", "from webapp.cli import main; main()"]


def unpack(archive, folder, *names):
    """Unpack the files and folders with these names."""
    with tarfile.open(archive) as packed:
        members = [member for member in packed if member.name.split("/")[0] in names]
        packed.extractall(folder, members, filter="data")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Installation:
    """`code` is the root of a source tree, and `folder` holds the data folder and the model."""

    def __init__(self, code, folder):
        self.folder = folder.resolve()
        self.home = self.folder / "home"
        # The caller's own variables, such as DATABASE_URL, must not reach the installation.
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": os.environ["HOME"],
            "PYTHONPATH": str(code.resolve()),
            "OMP_NUM_THREADS": "1",
            "HF_HUB_OFFLINE": "1",
            "TRACEWHEEL_HOME": str(self.home),
            "TRACEWHEEL_BASE_MODEL": MODEL,
            "TRACEWHEEL_ALLOWED_NETWORKS": "127.0.0.1",
        }

    def python(self, *arguments):
        """Run Python inside the data folder, and return what it printed."""
        command = [sys.executable, "-P", *arguments]
        result = subprocess.run(
            command, env=self.environment, cwd=self.home, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    @contextmanager
    def serving(self, subcommand):
        """Run `tracewheel web` or `tracewheel up`, and yield its address."""
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-P", *COMMAND, subcommand, "--port", str(port)]
        process = subprocess.Popen(command, env=self.environment, cwd=self.folder)

        def answers():
            assert process.poll() is None, f"tracewheel {subcommand} has stopped."
            with suppress(httpx.TransportError):
                return client.get(f"{url}/livez").is_success

        try:
            with httpx.Client(trust_env=False) as client:
                wait_for(answers)
            yield url
        finally:
            process.terminate()
            process.wait()
