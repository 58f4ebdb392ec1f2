"""Traces a second until they are stored and searchable, beside Arize Phoenix."""

import argparse
import json
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import servers
from benchmarks.traffic import BATCH, Traffic

# It fails to start with a later OpenTelemetry SDK.
_PHOENIX = ("arize-phoenix==20.26.1", "opentelemetry-sdk<1.45")
_PROTOBUF = {"Content-Type": "application/x-protobuf"}
_BATCH_CLIENTS = 2
_SINGLE_CLIENTS = 16
_Round = Callable[[], float]


def _timed(count: int, work: Callable[[], None]) -> float:
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


@contextmanager
def _phoenix(batches: int) -> Iterator[_Round]:
    with tempfile.TemporaryDirectory() as folder:
        port = servers.free_port()
        log = Path(folder, "log")
        traffic = Traffic(0)
        environment = {
            "PHOENIX_WORKING_DIR": folder,
            "PHOENIX_HOST": "127.0.0.1",
            "PHOENIX_PORT": str(port),
            "PHOENIX_GRPC_PORT": str(servers.free_port()),
            "PHOENIX_TELEMETRY_ENABLED": "false",
            "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
            "PHOENIX_DISABLE_AGENT_ASSISTANT": "true",
        }

        def all_stored() -> bool:
            time.sleep(0.05)
            with closing(sqlite3.connect(Path(folder, "phoenix.db"), timeout=60)) as database:
                return bool(
                    database.execute("SELECT max(id) FROM spans").fetchone()[0] == traffic.count
                )

        def one_round() -> float:
            bodies = [traffic.otlp_batch() for _ in range(batches)]

            def work() -> None:
                servers.send_all(port, "/v1/traces", _PROTOBUF, bodies, _BATCH_CLIENTS)
                # It answers before it stores.
                servers.wait_until(all_stored)

            return _timed(BATCH * batches, work)

        with servers.running(
            [servers.peer_command("phoenix", "phoenix", _PHOENIX), "serve"], environment, log
        ):
            servers.wait_until(lambda: servers.answers(f"http://127.0.0.1:{port}/healthz"), 120)
            yield one_round


def rate_of(server: servers.Tracewheel, traffic: Traffic, way: str, count: int) -> float:
    path = "/api/v1/traces"
    clients = _BATCH_CLIENTS
    before = traffic.count
    if way == "otlp":
        path = "/v1/traces"
        bodies = [traffic.otlp_batch() for _ in range(count // BATCH)]
    elif way == "webhook_batches":
        bodies = [traffic.json_batch() for _ in range(count // BATCH)]
    else:
        clients = _SINGLE_CLIENTS
        bodies = [traffic.json_batch(1) for _ in range(count)]

    def work() -> None:
        server.send(path, bodies, clients)
        servers.wait_until(lambda: server.finds(f"order{traffic.count}"), 10)

    return _timed(traffic.count - before, work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--databases", nargs="+", choices=servers.DATABASES, default=servers.DATABASES
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sizes = {"otlp": 10_000, "webhook_batches": 10_000, "webhook_single": 3_000}
    with ExitStack() as stack:
        contestants = {"phoenix otlp": stack.enter_context(_phoenix(batches=20))}
        for database in options.databases:
            server = stack.enter_context(servers.tracewheel(database))
            traffic = Traffic(0)
            for way, count in sizes.items():
                contestants[f"{database} {way}"] = partial(rate_of, server, traffic, way, count)
        rates: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(options.rounds):
            for name, one_round in contestants.items():
                rates[name].append(one_round())
                print(f"{name}: {rates[name][-1]:.0f} a second", file=sys.stderr)
    figures: dict[str, dict[str, float]] = {}
    for name, measured in rates.items():
        who, way = name.split()
        figures.setdefault(who, {})[way] = round(median(measured))
    speedup = {
        database: round(figures[database]["otlp"] / figures["phoenix"]["otlp"], 1)
        for database in options.databases
    }
    print(json.dumps({"speedup": speedup, "traces_a_second": figures}))


if __name__ == "__main__":
    main()
