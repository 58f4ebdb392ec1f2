"""One web process and one worker on PostgreSQL and Redis: their capacity, and then their memory
under steady ingest, gateway calls, judging and reading. The model and the judge answer at once."""

import argparse
import json
import os
import subprocess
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

_JUDGED = {"kind": "judge", "name": "Helpful", "criterion": "It answers the question."}
_VERDICT = {"choices": [{"message": {"content": '{"reason": "It does.", "choice": "good"}'}}]}
_SERVICES = ("web", "worker", "scheduler")


@dataclass
class _Stack:
    product: servers.Tracewheel
    api: httpx.Client
    database: psycopg.Connection[Any]
    processes: dict[str, psutil.Process]

    def value(self, query: str) -> int:
        return int(self.database.execute(query.encode()).fetchall()[0][0])

    def count(self, table: str) -> int:
        # Asking more often would slow what is measured.
        time.sleep(0.1)
        return self.value(f"SELECT count(*) FROM {table}")


@contextmanager
def _stack() -> Iterator[_Stack]:
    with ExitStack() as held:
        home = Path(held.enter_context(tempfile.TemporaryDirectory()))
        web, redis, model = (servers.free_port() for _ in range(3))
        environment = {
            "TRACEWHEEL_HOME": str(home),
            "DATABASE_URL": held.enter_context(servers.database_url("postgresql")),
            "CELERY_BROKER_URL": f"redis://127.0.0.1:{redis}/0",
            "TRACEWHEEL_UPSTREAM": f"http://127.0.0.1:{model}/v1",
            "TRACEWHEEL_BASE_MODEL": "instant",
            "TRACEWHEEL_JUDGE_MODEL": "instant",
            "TRACEWHEEL_JUDGE_URL": held.enter_context(
                servers.serving("/chat/completions", lambda _: _VERDICT)
            ),
        }
        create = [servers.TRACEWHEEL, "project", "create", "bench", "--json"]
        key = json.loads(subprocess.check_output(create, env=os.environ | environment))["api_key"]
        commands = {name: [servers.TRACEWHEEL, name] for name in _SERVICES}
        commands["web"].append(f"--port={web}")
        broker = ["redis-server", "--bind", "127.0.0.1", "--port", str(redis), "--save", ""]
        commands = {"redis": broker, "model": servers.instant_model(model)} | commands
        processes = {
            name: psutil.Process(held.enter_context(servers.running(it, environment, home / name)))
            for name, it in commands.items()
        }
        product = servers.Tracewheel(web, key, environment, home / "web")
        servers.wait_until(lambda: servers.answers(f"{product.url}/readyz"))
        headers = {"Authorization": f"Bearer {key}"}
        api = httpx.Client(base_url=f"{product.url}/api/v1", headers=headers, timeout=60)
        database = held.enter_context(psycopg.connect(environment["DATABASE_URL"], autocommit=True))
        yield _Stack(product, api, database, {name: processes[name] for name in _SERVICES})


def _capacity(stack: _Stack, traffic: Traffic) -> dict[str, float]:
    """A second, until stored."""

    def rate(path: str, bodies: list[bytes], each: int, clients: int) -> int:
        goal = stack.count("traces_trace") + each * len(bodies)
        started = time.perf_counter()
        stack.product.send(path, bodies, clients)
        servers.wait_until(lambda: stack.count("traces_trace") >= goal)
        return round(each * len(bodies) / (time.perf_counter() - started))

    figures: dict[str, float] = {
        "webhook_batches": rate(
            "/api/v1/traces", [traffic.json_batch() for _ in range(100)], BATCH, 2
        ),
        "webhook_singly": rate(
            "/api/v1/traces", [traffic.json_batch(1) for _ in range(3000)], 1, 16
        ),
        "otlp": rate("/v1/traces", [traffic.otlp_batch() for _ in range(100)], BATCH, 2),
        "gateway": rate("/v1/chat/completions", traffic.chat_requests(5000), 1, 32),
    }
    stack.api.put("/privacy", json={"masked": ["email", "phone", "card", "key"]}).raise_for_status()
    figures["otlp_masked"] = rate("/v1/traces", [traffic.otlp_batch() for _ in range(30)], BATCH, 2)
    stack.api.put("/privacy", json={}).raise_for_status()
    size = stack.value("SELECT pg_database_size(current_database())")
    figures["bytes_a_trace"] = size // stack.count("traces_trace")

    stack.api.post("/rubrics", json={"terms": [_JUDGED]}).raise_for_status()
    stack.api.post("/rules", json={"name": "all", "sample_percent": 100}).raise_for_status()
    stack.product.send("/api/v1/traces", [traffic.json_batch() for _ in range(30)], 2)
    servers.wait_until(lambda: stack.count("evals_evaluation"))
    first = stack.count("evals_evaluation")
    started = time.perf_counter()
    servers.wait_until(lambda: stack.count("evals_evaluation") >= 3000)
    figures["judged"] = round((3000 - first) / (time.perf_counter() - started))
    return figures


def _soak(stack: _Stack, traffic: Traffic, minutes: int) -> dict[str, Any]:
    """Each second brings 10 traces by webhook, 10 by the gateway, a label, a search and a page."""
    browser = stack.product.signed_in()
    started = time.monotonic()
    sizes: dict[str, list[int]] = {name: [] for name in _SERVICES}
    for second in range(60 * minutes):
        time.sleep(max(0, started + second - time.monotonic()))
        sent = stack.api.post("/traces", content=traffic.json_batch(10)).raise_for_status().json()
        stack.product.send("/v1/chat/completions", traffic.chat_requests(10), 2)
        label = {"trace_id": sent["ids"][0], "verdict": "good"}
        stack.api.post("/feedback", json=label).raise_for_status()
        stack.api.get("/traces", params={"q": f"order{traffic.count}"}).raise_for_status()
        browser.get("/metrics" if second % 2 else "/p/bench/").raise_for_status()
        for name, process in stack.processes.items():
            sizes[name].append(process.memory_info().rss)
    by_minute = {
        name: [round(mean(own[at : at + 60]) / 1e6) for at in range(0, len(own), 60)]
        for name, own in sizes.items()
    }
    unjudged = 3000 + 20 * 60 * minutes - stack.count("evals_evaluation")
    seconds = round(time.monotonic() - started)
    return {"megabytes_by_minute": by_minute, "seconds": seconds, "not_yet_judged": unjudged}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    minutes = parser.parse_args().minutes
    traffic = Traffic(0)
    with _stack() as stack:
        print(capacity := _capacity(stack, traffic), file=sys.stderr)
        print(json.dumps({"capacity": capacity} | _soak(stack, traffic, minutes)))


if __name__ == "__main__":
    main()
