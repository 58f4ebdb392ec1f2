"""Measures how many traces a second become stored and searchable, beside Arize Phoenix."""

import argparse
import json
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import servers
from benchmarks.traffic import BATCH, Traffic

# Phoenix fails to start with a later OpenTelemetry SDK.
_PHOENIX_PACKAGES = ("arize-phoenix==20.26.1", "opentelemetry-sdk<1.45")
_PROTOBUF_HEADERS = {"Content-Type": "application/x-protobuf"}
_BATCH_CLIENTS = 2
_SINGLE_CLIENTS = 16
_TRACES_BY_CHANNEL = {
    "otlp": 10_000,
    "webhook_batches": 10_000,
    "webhook_single": 3_000,
}


@contextmanager
def _phoenix(batches: int) -> Iterator[Callable[[], float]]:
    """Start Phoenix, and yield a function that sends it batches and returns traces a second."""
    with tempfile.TemporaryDirectory() as folder:
        port = servers.free_port()
        traffic = Traffic(seed=0)
        environment = {
            "PHOENIX_WORKING_DIR": folder,
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(servers.free_port()),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        }

        def has_stored_all() -> bool:
            time.sleep(0.05)
            with closing(sqlite3.connect(Path(folder, "phoenix.db"), timeout=60)) as database:
                [stored] = database.execute("SELECT max(id) FROM spans").fetchone()
            return bool(stored == traffic.count)

        def measure_rate() -> float:
            bodies = [traffic.otlp_batch() for _ in range(batches)]
            started = time.perf_counter()
            servers.send_all(port, "/v1/traces", _PROTOBUF_HEADERS, bodies, _BATCH_CLIENTS)
            # Phoenix answers before it stores.
            servers.wait_until(has_stored_all)
            seconds = time.perf_counter() - started
            return BATCH * batches / seconds

        program = servers.peer_command("phoenix", "phoenix", _PHOENIX_PACKAGES)
        health_url = f"http://127.0.0.1:{port}/healthz"
        with servers.running([program, "serve"], environment, Path(folder, "log")):
            servers.wait_until(lambda: servers.answers(health_url), seconds=120)
            yield measure_rate


def ingest_rate(server: servers.Tracewheel, traffic: Traffic, channel: str, count: int) -> float:
    """Send `count` traces, and return how many a second became searchable."""
    path = "/api/v1/traces"
    clients = _BATCH_CLIENTS
    count_before = traffic.count
    if channel == "otlp":
        path = "/v1/traces"
        bodies = [traffic.otlp_batch() for _ in range(count // BATCH)]
    elif channel == "webhook_batches":
        bodies = [traffic.json_batch() for _ in range(count // BATCH)]
    else:
        clients = _SINGLE_CLIENTS
        bodies = [traffic.json_batch(size=1) for _ in range(count)]

    started = time.perf_counter()
    server.send(path, bodies, clients)
    servers.wait_until(lambda: server.finds(traffic.last_unique_word), seconds=10)
    seconds = time.perf_counter() - started
    return (traffic.count - count_before) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--databases", nargs="+", choices=servers.DATABASES, default=servers.DATABASES
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    rates = defaultdict(list)
    with ExitStack() as stack:
        measurers = {("phoenix", "otlp"): stack.enter_context(_phoenix(batches=20))}
        for database in options.databases:
            server = stack.enter_context(servers.tracewheel(database))
            traffic = Traffic(seed=0)
            for channel, count in _TRACES_BY_CHANNEL.items():
                measurers[database, channel] = partial(ingest_rate, server, traffic, channel, count)

        for _ in range(options.rounds):
            for (name, channel), measure_rate in measurers.items():
                rate = measure_rate()
                print(f"{name} {channel}: {rate:.0f} a second", file=sys.stderr)
                rates[name, channel].append(rate)

    medians: dict[str, dict[str, int]] = defaultdict(dict)
    for (name, channel), channel_rates in rates.items():
        medians[name][channel] = round(median(channel_rates))

    phoenix_rate = medians["phoenix"]["otlp"]
    speedup = {}
    for database in options.databases:
        speedup[database] = round(medians[database]["otlp"] / phoenix_rate, 1)
    print(json.dumps({"speedup": speedup, "traces_a_second": medians}))


if __name__ == "__main__":
    main()
