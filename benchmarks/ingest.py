"""Measures how fast traffic becomes stored and searchable, beside Arize Phoenix.

There are two kinds of traffic: traces of one call, and an agent's conversations, sent call by call.
For the agent's, it also measures how much the database grows.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import median
from typing import Any

from benchmarks import disk, servers
from benchmarks.agent_traffic import TURNS, AgentTraffic
from benchmarks.phoenix import Phoenix, phoenix
from benchmarks.traffic import BATCH, Traffic

_BATCH_CLIENTS = 2
_SINGLE_CLIENTS = 16
_TRACES_BY_CHANNEL = {
    "otlp": 5_000,
    "webhook_batches": 5_000,
    "webhook_single": 1_500,
}
_PHOENIX_BATCHES = 10
_CONVERSATIONS_PER_CLIENT = 20

_Measurers = dict[tuple[str, str], Callable[[], float]]
"""For each system and channel, a function that sends it traffic and returns the rate."""
_Rates = dict[str, dict[str, float]]
"""Each system's rate on each channel."""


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


def _phoenix_rate(peer: Phoenix, traffic: Traffic) -> float:
    bodies = [traffic.otlp_batch() for _ in range(_PHOENIX_BATCHES)]
    return peer.storing_rate(bodies, spans=BATCH * _PHOENIX_BATCHES, clients=_BATCH_CLIENTS)


def _agent_bodies(traffic: AgentTraffic, conversations: int) -> list[bytes]:
    """Return requests in such an order that each client sends conversations of its own."""
    by_client = [traffic.otlp_requests(conversations) for _ in range(_BATCH_CLIENTS)]
    return [body for bodies in zip(*by_client, strict=True) for body in bodies]


def _agent_rate(server: servers.Tracewheel, traffic: AgentTraffic, conversations: int) -> float:
    """Send conversations call by call, and return how many calls a second became searchable."""
    bodies = _agent_bodies(traffic, conversations)
    started = time.perf_counter()
    server.send("/v1/traces", bodies, _BATCH_CLIENTS)
    servers.wait_until(lambda: server.finds(traffic.last_unique_word), seconds=10)
    return _BATCH_CLIENTS * conversations * TURNS / (time.perf_counter() - started)


def _phoenix_agent_rate(peer: Phoenix, traffic: AgentTraffic, conversations: int) -> float:
    bodies = _agent_bodies(traffic, conversations)
    calls = _BATCH_CLIENTS * conversations * TURNS
    return peer.storing_rate(bodies, spans=calls, clients=_BATCH_CLIENTS)


def _median_rates(measurers: _Measurers, rounds: int) -> _Rates:
    """Let the measurers take turns, and return the median rate of each system on each channel."""
    rates = defaultdict(list)
    for _ in range(rounds):
        for (name, channel), measure_rate in measurers.items():
            rate = measure_rate()
            print(f"{name} {channel}: {rate:.0f} a second", file=sys.stderr)
            rates[name, channel].append(rate)

    medians: _Rates = defaultdict(dict)
    for (name, channel), channel_rates in rates.items():
        medians[name][channel] = round(median(channel_rates), 1)
    return medians


def _speedups(rates: _Rates, channel: str) -> dict[str, float]:
    phoenix_rate = rates["phoenix"][channel]
    return {
        name: round(by_channel[channel] / phoenix_rate, 1)
        for name, by_channel in rates.items()
        if name != "phoenix"
    }


def _measure_single_calls(
    peer: Phoenix, ours: dict[str, servers.Tracewheel], rounds: int
) -> dict[str, Any]:
    measurers: _Measurers = {("phoenix", "otlp"): partial(_phoenix_rate, peer, Traffic(seed=0))}
    for database, server in ours.items():
        traffic = Traffic(seed=0)
        for channel, count in _TRACES_BY_CHANNEL.items():
            measurers[database, channel] = partial(ingest_rate, server, traffic, channel, count)

    rates = _median_rates(measurers, rounds)
    return {"speedup": _speedups(rates, "otlp"), "traces_a_second": rates}


def _measure_agent(
    peer: Phoenix, ours: dict[str, servers.Tracewheel], rounds: int, conversations: int
) -> dict[str, Any]:
    """Return the rates, and each database's growth as a multiple of the conversations' size."""
    # Every system gets the same conversations.
    traffics = {name: AgentTraffic(seed=1) for name in ("phoenix", *ours)}
    phoenix_rate = partial(_phoenix_agent_rate, peer, traffics["phoenix"], conversations)
    measurers: _Measurers = {("phoenix", "agent"): phoenix_rate}
    sizers = {"phoenix": partial(disk.sqlite_bytes, peer.database)}
    for name, server in ours.items():
        measurers[name, "agent"] = partial(_agent_rate, server, traffics[name], conversations)
        sizers[name] = partial(disk.database_bytes, server)
    if postgresql := ours.get("postgresql"):
        url = postgresql.environment["DATABASE_URL"]
        sizers["postgresql_compacted"] = partial(disk.compacted_postgresql_bytes, url)
        traffics["postgresql_compacted"] = traffics["postgresql"]

    # Compacting comes first here and last below, so that it flatters no other figure.
    bytes_before = {name: size_of() for name, size_of in reversed(sizers.items())}
    rates = _median_rates(measurers, rounds)

    size_ratios = {}
    for name, size_of in sizers.items():
        growth = size_of() - bytes_before[name]
        size_ratios[name] = round(growth / traffics[name].final_bytes, 2)
    return {
        "speedup": _speedups(rates, "agent"),
        "calls_a_second": {name: by_channel["agent"] for name, by_channel in rates.items()},
        "size_ratio": size_ratios,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--databases", nargs="+", choices=servers.DATABASES, default=servers.DATABASES
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--agent-only", action="store_true", help="send only the agent's traffic")
    parser.add_argument(
        "--conversations",
        type=int,
        default=_CONVERSATIONS_PER_CLIENT,
        help="how many of the agent's conversations each client sends in a round",
    )
    options = parser.parse_args()

    with ExitStack() as stack:
        peer = stack.enter_context(phoenix())
        ours = {name: stack.enter_context(servers.tracewheel(name)) for name in options.databases}
        figures = {"agent": _measure_agent(peer, ours, options.rounds, options.conversations)}
        if not options.agent_only:
            figures = _measure_single_calls(peer, ours, options.rounds) | figures
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
