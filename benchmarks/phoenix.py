"""Runs Arize Phoenix, the peer that ingest is compared with."""

import sqlite3
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import servers

# Phoenix fails to start with a later OpenTelemetry SDK.
_PACKAGES = ("arize-phoenix==20.26.1", "opentelemetry-sdk<1.45")
_PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}


@dataclass
class Phoenix:
    """A running Phoenix, on SQLite."""

    port: int
    database: Path
    spans_sent: int = 0

    def storing_rate(self, bodies: Sequence[bytes], *, spans: int, clients: int) -> float:
        """Send OTLP requests that hold so many spans, and return how many a second it stored."""
        self.spans_sent += spans
        started = time.perf_counter()
        servers.send_all(self.port, "/v1/traces", _PROTOBUF_HEADERS, bodies, clients)
        # Phoenix answers before it stores.
        servers.wait_until(self._has_stored_all)
        return spans / (time.perf_counter() - started)

    def _has_stored_all(self) -> bool:
        time.sleep(0.05)
        with closing(sqlite3.connect(self.database, timeout=60)) as database:
            [stored] = database.execute("SELECT max(id) FROM spans").fetchone()
        return bool(stored == self.spans_sent)


@contextmanager
def phoenix() -> Iterator[Phoenix]:
    """Run Phoenix during the block, with its telemetry off."""
    with tempfile.TemporaryDirectory() as folder:
        port = servers.free_port()
        environment = {
            "PHOENIX_WORKING_DIR": folder,
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(servers.free_port()),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        }
        program = servers.peer_command("phoenix", "phoenix", _PACKAGES)
        health_url = f"http://127.0.0.1:{port}/healthz"
        with servers.running([program, "serve"], environment, Path(folder, "log")):
            servers.wait_until(lambda: servers.answers(health_url))
            yield Phoenix(port, Path(folder, "phoenix.db"))
