"""The gateway, recording, beside LiteLLM's proxy. Both front a server that answers at once."""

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
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import aiohttp
import uvloop

from benchmarks import servers
from benchmarks.instant import CHUNKS
from benchmarks.traffic import Traffic

_LITELLM = ["litellm[proxy]>=1.108,<1.109"]
_CLIENTS = 32
_ALONE = 300


@dataclass
class _Contestant:
    port: int
    key: str
    requests: int
    home: Path | None = None
    sent: int = 0

    def has_stored_all(self) -> bool:
        if self.home is None:
            return True
        with closing(sqlite3.connect(self.home / "tracewheel.sqlite3", timeout=60)) as database:
            return bool(
                database.execute("SELECT max(id) FROM traces_call").fetchone()[0] == self.sent
            )


@contextmanager
def _server(
    command: Callable[[int], list[str]], environment: dict[str, str], ready: str
) -> Iterator[int]:
    with tempfile.TemporaryDirectory() as folder:
        port = servers.free_port()
        with servers.running(command(port), environment, Path(folder, "log")):
            servers.wait_until(lambda: servers.answers(f"http://127.0.0.1:{port}{ready}"), 180)
            yield port


@contextmanager
def _litellm(upstream: str) -> Iterator[int]:
    """With no database and no callbacks, so it records nothing."""
    model = {"model": "openai/instant", "api_base": upstream, "api_key": "none"}
    config = {"model_list": [{"model_name": "bench", "litellm_params": model}]}
    quiet = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MODE": "PRODUCTION",
    }
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump(config | {"general_settings": {"master_key": "sk-bench"}}, file)
        file.flush()
        command = [servers.peer_command("litellm", "litellm", _LITELLM), "--config", file.name]
        command += ["--host", "127.0.0.1", "--port"]
        with _server(lambda port: [*command, str(port)], quiet, "/health/liveliness") as port:
            yield port


async def _send(to: _Contestant, bodies: list[bytes], clients: int) -> list[tuple[float, float]]:
    """Each request's milliseconds to its first bytes, and to its last."""
    headers = {"Authorization": f"Bearer {to.key}", "Content-Type": "application/json"}
    waiting = iter(bodies)
    times = list[tuple[float, float]]()

    async def client() -> None:
        for body in waiting:
            started = time.perf_counter()
            async with session.post("/v1/chat/completions", data=body) as reply:
                said = await reply.content.readany()
                first = time.perf_counter()
                said += await reply.content.read()
            times.append((1000 * (first - started), 1000 * (time.perf_counter() - started)))
            if reply.status != 200 or said.count(b"word") != CHUNKS:
                raise RuntimeError(f"Port {to.port} answered {reply.status}: {said[:300]!r}")

    async with aiohttp.ClientSession(f"http://127.0.0.1:{to.port}", headers=headers) as session:
        await asyncio.gather(*(client() for _ in range(clients)))
    to.sent += len(bodies)
    return times


def _round(to: _Contestant, traffic: Traffic, stream: bool) -> dict[str, float]:
    bodies = partial(traffic.chat_requests, stream=stream)
    firsts, lasts = zip(*uvloop.run(_send(to, bodies(_ALONE), 1)), strict=True)
    servers.wait_until(to.has_stored_all, 60)
    many = bodies(to.requests)
    started = time.perf_counter()
    uvloop.run(_send(to, many, _CLIENTS))
    answered = time.perf_counter()
    servers.wait_until(to.has_stored_all, 120)
    return {
        "median_ms": median(lasts),
        "first_bytes_ms": median(firsts),
        "p99_ms": quantiles(lasts, n=100)[-1],
        "a_second": len(many) / (time.perf_counter() - started),
        "answered_a_second": len(many) / (answered - started),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    traffic = Traffic(0)
    with ExitStack() as stack:
        port = stack.enter_context(_server(servers.instant_model, {}, "/v1/models"))
        upstream = f"http://127.0.0.1:{port}/v1"
        ours = stack.enter_context(
            servers.tracewheel("sqlite", "--upstream", upstream, "--base-model", "instant")
        )
        contestants = {
            "direct": _Contestant(port, "none", 3000),
            "litellm": _Contestant(stack.enter_context(_litellm(upstream)), "sk-bench", 400),
            "tracewheel": _Contestant(ours.port, ours.key, 6000, ours.log.parent),
        }
        rounds = defaultdict(list)
        for _ in range(options.rounds):
            for way in ("whole", "streamed"):
                for name, contestant in contestants.items():
                    rounds[way, name].append(_round(contestant, traffic, way == "streamed"))
                    print(way, name, rounds[way, name][-1], file=sys.stderr)
    figures: dict[str, dict[str, Any]] = defaultdict(dict)
    for (way, name), own in rounds.items():
        figures[way][name] = {key: round(median(it[key] for it in own), 2) for key in own[0]}
    for found in figures.values():
        direct, theirs, us = (found[name] for name in contestants)
        added = [it["median_ms"] - direct["median_ms"] for it in (us, theirs)]
        found["added_latency_ratio"] = round(added[0] / added[1], 3)
        found["speedup"] = round(us["a_second"] / theirs["a_second"], 1)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
