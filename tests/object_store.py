"""A real S3-compatible server, garage, which a test can kill or freeze."""

import secrets
import shutil
import subprocess
import uuid
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.e2e.processes import Process
from tests.support import wait_for
from webapp.cli.supervisor import free_port

BUCKET = "tracewheel"
_CONFIGURATION = """
metadata_dir = "{folder}/meta"
data_dir = "{folder}/data"
db_engine = "sqlite"
replication_factor = 1
compression_level = "none"
rpc_bind_addr = "127.0.0.1:{rpc_port}"
rpc_public_addr = "127.0.0.1:{rpc_port}"
rpc_secret = "{secret}"

[s3_api]
s3_region = "garage"
api_bind_addr = "127.0.0.1:{port}"
"""


class Garage:
    """One node with one bucket. Each installation takes a prefix of its own."""

    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._file = folder / "garage.toml"
        self._file.write_text(
            _CONFIGURATION.format(
                folder=folder, port=port, rpc_port=free_port(), secret=secrets.token_hex(32)
            )
        )
        self.process = Process(["garage", "-c", self._file, "server"], folder / "garage.log")

    def set_up(self):
        self._wait()
        node = self._run("node", "id", "-q").partition("@")[0]
        self._run("layout", "assign", "-z", "here", "-c", "1G", node)
        self._run("layout", "apply", "--version", "1")
        self._run("bucket", "create", BUCKET)
        self._writer = self._new_key("--read", "--write")
        self._reader = self._new_key("--read")

    def new_url(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex}"

    def environment(self, url, *, read_only=False):
        """Return the variables that give a process this store."""
        key_id, secret = self._reader if read_only else self._writer
        return {
            "TRACEWHEEL_STORAGE_URL": url,
            "AWS_ENDPOINT_URL": self.url,
            "AWS_DEFAULT_REGION": "garage",
            "AWS_ACCESS_KEY_ID": key_id,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @contextmanager
    def away(self):
        """It refuses connections, and afterwards has all that it had."""
        self.process.kill()
        try:
            yield
        finally:
            self.process.start()
            self._wait()

    def frozen(self):
        """It takes connections, and never answers."""
        return self.process.suspended()

    def _new_key(self, *rights):
        key_id = f"GK{secrets.token_hex(12)}"
        secret = secrets.token_hex(32)
        self._run("key", "import", "--yes", key_id, secret)
        self._run("bucket", "allow", *rights, BUCKET, "--key", key_id)
        return key_id, secret

    def _run(self, *arguments):
        command = ["garage", "-c", self._file, *arguments]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)

    def _wait(self):
        def answers():
            self.process.check()
            with suppress(httpx.TransportError):
                return httpx.get(self.url).status_code

        wait_for(answers, 60)


@pytest.fixture(scope="session")
def garage(tmp_path_factory):
    if not shutil.which("garage"):
        pytest.skip("garage is not on PATH")
    server = Garage(tmp_path_factory.mktemp("garage"))
    with server.process.running():
        server.set_up()
        yield server
