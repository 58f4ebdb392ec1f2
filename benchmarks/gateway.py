"""Times the gateway, which records each call, beside LiteLLM's proxy.

Both stand in front of a model server that answers at once.
"""

import argparse
import asyncio
import json
import sqlite3
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.instant import CHUNKS
from benchmarks.traffic import Traffic

_LITELLM_PACKAGES = ["litellm[proxy]>=1.108,<1.109"]
_LITELLM_KEY = "sk-bench"
_CLIENTS = 32
_LATENCY_REQUESTS = 300
_MODES = ("whole", "streamed")


@dataclass
class _Target:
    """A server that takes chat requests."""

    port: int
    key: str
    throughput_requests: int
    home: Path | None = None
    """The folder of its database, if it records calls."""
    sent: int = 0

    def has_stored_all(self) -> bool:
        if self.home is None:
            return True
        with closing(sqlite3.connect(self.home / "tracewheel.sqlite3", timeout=60)) as database:
            [stored] = database.execute("SELECT max(id) FROM traces_call").fetchone()
        return bool(stored == self.sent)


@dataclass(frozen=True)
class _Timing:
    first_bytes_ms: float
    last_bytes_ms: float


@contextmanager
def _server(
    command_for_port: Callable[[int], list[str]], environment: dict[str, str], health_path: str
) -> Iterator[int]:
    """Start a server, and yield its port once it answers."""
    with tempfile.TemporaryDirectory() as folder:
        port = servers.free_port()
        health_url = f"http://127.0.0.1:{port}{health_path}"
        with servers.running(command_for_port(port), environment, Path(folder, "log")):
            servers.wait_until(lambda: servers.answers(health_url), seconds=180)
            yield port


@contextmanager
def _litellm(upstream: str) -> Iterator[int]:
    """Start LiteLLM, and yield its port. With no database and no callbacks, it records nothing."""
    model = {"model": "openai/instant", "api_base": upstream, "api_key": "none"}
    config = {
        "model_list": [{"model_name": "bench", "litellm_params": model}],
        "general_settings": {"master_key": _LITELLM_KEY},
    }
    environment = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MODE": "PRODUCTION",
    }
    program = servers.peer_command("litellm", "litellm", _LITELLM_PACKAGES)

    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config, file)
        file.flush()

        def command(port: int) -> list[str]:
            return [program, "--config", file.name, "--host", "127.0.0.1", "--port", str(port)]

        with _server(command, environment, "/health/liveliness") as port:
            yield port


async def _send(target: _Target, bodies: list[bytes], clients: int) -> list[_Timing]:
    """Send the requests from several clients at once, and time each."""
    headers = {"Authorization": f"Bearer {target.key}", "Content-Type": "application/json"}
    unsent = iter(bodies)
    timings = []

    async def client(session: aiohttp.ClientSession) -> None:
        for body in unsent:
            started = time.perf_counter()
            async with session.post("/v1/chat/completions", data=body) as reply:
                content = await reply.content.readany()
                first_bytes_at = time.perf_counter()
                content += await reply.content.read()
            ended = time.perf_counter()

            timing = _Timing(
                first_bytes_ms=1000 * (first_bytes_at - started),
                last_bytes_ms=1000 * (ended - started),
            )
            timings.append(timing)
            if reply.status != 200 or content.count(b"word") != CHUNKS:
                raise RuntimeError(f"Port {target.port} answered {reply.status}: {content[:300]!r}")

    async with aiohttp.ClientSession(f"http://127.0.0.1:{target.port}", headers=headers) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    target.sent += len(bodies)
    return timings


def _measure_round(target: _Target, traffic: Traffic, *, stream: bool) -> dict[str, float]:
    """Measure latency with one client, and then throughput with many."""
    bodies = traffic.chat_requests(_LATENCY_REQUESTS, stream=stream)
    timings = uvloop.run(_send(target, bodies, clients=1))
    latencies = [timing.last_bytes_ms for timing in timings]
    servers.wait_until(target.has_stored_all, seconds=60)

    bodies = traffic.chat_requests(target.throughput_requests, stream=stream)
    started = time.perf_counter()
    uvloop.run(_send(target, bodies, clients=_CLIENTS))
    seconds_to_answer = time.perf_counter() - started
    servers.wait_until(target.has_stored_all, seconds=120)
    seconds_to_store = time.perf_counter() - started

    return {
        "median_ms": median(latencies),
        "first_bytes_ms": median(timing.first_bytes_ms for timing in timings),
        "p99_ms": quantiles(latencies, n=100)[-1],
        "a_second": len(bodies) / seconds_to_store,
        "answered_a_second": len(bodies) / seconds_to_answer,
    }


def _medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    medians = {}
    for name in rounds[0]:
        values = [metrics[name] for metrics in rounds]
        medians[name] = round(median(values), 2)
    return medians


def _compare(rounds_by_target: dict[str, list[dict[str, float]]]) -> dict[str, Any]:
    """Return each target's medians, and how Tracewheel's compare with LiteLLM's."""
    medians = {name: _medians(rounds) for name, rounds in rounds_by_target.items()}
    ours = medians["tracewheel"]
    litellm = medians["litellm"]
    direct_ms = medians["direct"]["median_ms"]
    our_added_ms = ours["median_ms"] - direct_ms
    litellm_added_ms = litellm["median_ms"] - direct_ms
    return {
        **medians,
        "added_latency_ratio": round(our_added_ms / litellm_added_ms, 3),
        "speedup": round(ours["a_second"] / litellm["a_second"], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    traffic = Traffic(seed=0)
    rounds: dict[str, dict[str, list[dict[str, float]]]]
    rounds = {mode: defaultdict(list) for mode in _MODES}
    with ExitStack() as stack:
        model_port = stack.enter_context(_server(servers.instant_model_command, {}, "/v1/models"))
        upstream = f"http://127.0.0.1:{model_port}/v1"
        ours = stack.enter_context(
            servers.tracewheel("sqlite", "--upstream", upstream, "--base-model", "instant")
        )
        litellm_port = stack.enter_context(_litellm(upstream))
        targets = {
            "direct": _Target(model_port, "none", throughput_requests=3000),
            "litellm": _Target(litellm_port, _LITELLM_KEY, throughput_requests=400),
            "tracewheel": _Target(
                ours.port, ours.key, throughput_requests=6000, home=ours.log.parent
            ),
        }

        for _ in range(options.rounds):
            for mode in _MODES:
                for name, target in targets.items():
                    metrics = _measure_round(target, traffic, stream=mode == "streamed")
                    print(mode, name, metrics, file=sys.stderr)
                    rounds[mode][name].append(metrics)

    results = {mode: _compare(rounds[mode]) for mode in _MODES}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
