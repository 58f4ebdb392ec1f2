"""Measures one web process and one worker, on PostgreSQL and Redis.

It measures their capacity, and then their memory under steady ingest, gateway calls, judging and
reading. The model and the judge answer at once.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import httpx
import psutil
import psycopg

from benchmarks import servers
from benchmarks.traffic import BATCH, Traffic

_JUDGE_TERM = {"kind": "judge", "name": "Helpful", "criterion": "It answers the question."}
_JUDGE_REPLY = {"choices": [{"message": {"content": '{"reason": "It does.", "choice": "good"}'}}]}
_SERVICES = ("web", "worker", "scheduler")
_WEBHOOK_PATH = "/api/v1/traces"
_OTLP_PATH = "/v1/traces"
_GATEWAY_PATH = "/v1/chat/completions"
_JUDGED_TRACES = 3000
# In each second of the soak, this many come by the webhook, and as many by the gateway.
_STEADY_TRACES = 10


@dataclass
class _Installation:
    """The running services, and clients of their API and their database."""

    product: servers.Tracewheel
    api: httpx.Client
    database: psycopg.Connection[Any]
    processes: dict[str, psutil.Process]

    def query_number(self, query: str) -> int:
        [row] = self.database.execute(query.encode()).fetchall()
        return int(row[0])

    def trace_count(self) -> int:
        return self._count_rows("traces_trace")

    def evaluation_count(self) -> int:
        return self._count_rows("evals_evaluation")

    def _count_rows(self, table: str) -> int:
        # Asking more often would slow what is measured.
        time.sleep(0.1)
        return self.query_number(f"SELECT count(*) FROM {table}")


@contextmanager
def _installation() -> Iterator[_Installation]:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        web_port = servers.free_port()
        redis_port = servers.free_port()
        model_port = servers.free_port()
        database_url = stack.enter_context(servers.database_url("postgresql"))
        judge = servers.serving("/chat/completions", lambda _: _JUDGE_REPLY)
        environment = {
            "TRACEWHEEL_HOME": str(home),
            "DATABASE_URL": database_url,
            "CELERY_BROKER_URL": f"redis://127.0.0.1:{redis_port}/0",
            "TRACEWHEEL_UPSTREAM": f"http://127.0.0.1:{model_port}/v1",
            "TRACEWHEEL_BASE_MODEL": "instant",
            "TRACEWHEEL_JUDGE_MODEL": "instant",
            "TRACEWHEEL_JUDGE_URL": stack.enter_context(judge),
        }
        key = servers.create_project(environment)

        commands = {
            "redis": [
                "redis-server",
                "--bind",
                "127.0.0.1",
                "--port",
                str(redis_port),
                "--save",
                "",
            ],
            "model": servers.instant_model_command(model_port),
            "web": [servers.TRACEWHEEL, "web", f"--port={web_port}"],
            "worker": [servers.TRACEWHEEL, "worker"],
            "scheduler": [servers.TRACEWHEEL, "scheduler"],
        }
        processes = {}
        for name, command in commands.items():
            pid = stack.enter_context(servers.running(command, environment, log=home / name))
            if name in _SERVICES:
                processes[name] = psutil.Process(pid)

        product = servers.Tracewheel(web_port, key, environment, log=home / "web")
        servers.wait_until(lambda: servers.answers(f"{product.url}/readyz"))
        yield _Installation(
            product=product,
            api=httpx.Client(base_url=f"{product.url}/api/v1", headers=product.headers, timeout=60),
            database=stack.enter_context(psycopg.connect(database_url, autocommit=True)),
            processes=processes,
        )


def _capacity(installation: _Installation, traffic: Traffic) -> dict[str, int]:
    """Return the traces a second that each channel stores, and that the judge scores."""

    def storing_rate(path: str, bodies: list[bytes], *, traces_each: int, clients: int) -> int:
        traces = traces_each * len(bodies)
        goal = installation.trace_count() + traces
        started = time.perf_counter()
        installation.product.send(path, bodies, clients)
        servers.wait_until(lambda: installation.trace_count() >= goal)
        return round(traces / (time.perf_counter() - started))

    capacity = {}
    bodies = [traffic.json_batch() for _ in range(100)]
    capacity["webhook_batches"] = storing_rate(_WEBHOOK_PATH, bodies, traces_each=BATCH, clients=2)

    bodies = [traffic.json_batch(size=1) for _ in range(3000)]
    capacity["webhook_singly"] = storing_rate(_WEBHOOK_PATH, bodies, traces_each=1, clients=16)

    bodies = [traffic.otlp_batch() for _ in range(100)]
    capacity["otlp"] = storing_rate(_OTLP_PATH, bodies, traces_each=BATCH, clients=2)

    bodies = traffic.chat_requests(5000)
    capacity["gateway"] = storing_rate(_GATEWAY_PATH, bodies, traces_each=1, clients=32)

    masking = {"masked": ["email", "phone", "card", "key"]}
    installation.api.put("/privacy", json=masking).raise_for_status()
    bodies = [traffic.otlp_batch() for _ in range(30)]
    capacity["otlp_masked"] = storing_rate(_OTLP_PATH, bodies, traces_each=BATCH, clients=2)
    installation.api.put("/privacy", json={}).raise_for_status()

    database_bytes = installation.query_number("SELECT pg_database_size(current_database())")
    capacity["bytes_a_trace"] = database_bytes // installation.trace_count()
    capacity["judged"] = _judging_rate(installation, traffic)
    return capacity


def _judging_rate(installation: _Installation, traffic: Traffic) -> int:
    """Have every new trace judged from here on, and return how many are judged a second."""
    installation.api.post("/rubrics", json={"terms": [_JUDGE_TERM]}).raise_for_status()
    installation.api.post("/rules", json={"name": "all", "sample_percent": 100}).raise_for_status()
    bodies = [traffic.json_batch() for _ in range(_JUDGED_TRACES // BATCH)]
    installation.product.send(_WEBHOOK_PATH, bodies, clients=2)

    # The clock starts once judging has begun.
    servers.wait_until(installation.evaluation_count)
    remaining = _JUDGED_TRACES - installation.evaluation_count()
    started = time.perf_counter()
    servers.wait_until(lambda: installation.evaluation_count() >= _JUDGED_TRACES)
    return round(remaining / (time.perf_counter() - started))


def _send_one_second(installation: _Installation, traffic: Traffic) -> None:
    """Send one second's traces by the webhook and the gateway, then a label and a search."""
    api = installation.api
    response = api.post("/traces", content=traffic.json_batch(_STEADY_TRACES))
    receipt = response.raise_for_status().json()
    installation.product.send(_GATEWAY_PATH, traffic.chat_requests(_STEADY_TRACES), clients=2)

    label = {"trace_id": receipt["ids"][0], "verdict": "good"}
    api.post("/feedback", json=label).raise_for_status()
    api.get("/traces", params={"q": traffic.last_unique_word}).raise_for_status()


def _megabytes_by_minute(bytes_by_second: list[int]) -> list[int]:
    megabytes = []
    for start in range(0, len(bytes_by_second), 60):
        minute = bytes_by_second[start : start + 60]
        megabytes.append(round(mean(minute) / 1e6))
    return megabytes


def _soak(installation: _Installation, traffic: Traffic, minutes: int) -> dict[str, Any]:
    """Send steady traffic and load a page each second, and record each service's memory."""
    browser = installation.product.signed_in()
    seconds = 60 * minutes
    memory: dict[str, list[int]] = {name: [] for name in _SERVICES}

    started = time.monotonic()
    for second in range(seconds):
        time.sleep(max(0, started + second - time.monotonic()))
        _send_one_second(installation, traffic)
        browser.get("/metrics" if second % 2 else "/p/bench/").raise_for_status()
        for name, process in installation.processes.items():
            memory[name].append(process.memory_info().rss)

    traces_to_judge = _JUDGED_TRACES + 2 * _STEADY_TRACES * seconds
    not_yet_judged = traces_to_judge - installation.evaluation_count()
    return {
        "megabytes_by_minute": {name: _megabytes_by_minute(memory[name]) for name in _SERVICES},
        "seconds": round(time.monotonic() - started),
        "not_yet_judged": not_yet_judged,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()

    traffic = Traffic(seed=0)
    with _installation() as installation:
        capacity = _capacity(installation, traffic)
        print(capacity, file=sys.stderr)
        soak = _soak(installation, traffic, options.minutes)
        print(json.dumps({"capacity": capacity} | soak))


if __name__ == "__main__":
    main()
