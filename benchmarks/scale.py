"""Times pages, searches and ingest with a million traces, and measures an import's memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import servers
from benchmarks.ingest import ingest_rate
from benchmarks.options import embedded_in
from benchmarks.traffic import BATCH, WORDS, Traffic

_TIMED_TRACES = 10_000
_INGEST_ROUNDS = 3
_PAGE_LOADS = 5
_QUERIES = {
    "list": "",
    "deep page": "cursor=1000",
    "commonest word": f"q={WORDS[0]}",
    "two uncommon words": f"q={WORDS[2000]}+{WORDS[3000]}",
    "one old trace's word": "q=order7",
    "absent word": "q=absent0",
    "first day": "until=2026-01-01",
    "empty period": "since=2020-01-01&until=2020-01-02",
    "model and tag": "model=model-1&tag=team-4",
    "metadata": "metadata=plan%3Dpro",
    "user": "user=user-77",
    "label": "label=bad",
    "no label": "label=none",
    "score": "score=quality&score_max=0.0005",
    "word, label and first week": f"q={WORDS[50]}&label=bad&until=2026-01-07",
}


def _median_ingest_rate(server: servers.Tracewheel, traffic: Traffic) -> float:
    rates = [ingest_rate(server, traffic, "otlp", _TIMED_TRACES) for _ in range(_INGEST_ROUNDS)]
    return median(rates)


def _add_ten_thousand_traces(server: servers.Tracewheel, traffic: Traffic) -> None:
    """Send nine tenths by OTLP, and a tenth by webhook with a label and a score."""
    otlp_batches = [traffic.otlp_batch() for _ in range(9_000 // BATCH)]
    server.send("/v1/traces", otlp_batches, clients=2)
    labelled_batch = traffic.json_batch(size=1_000, labelled=True)
    server.send("/api/v1/traces", [labelled_batch], clients=1)


def _page_milliseconds(server: servers.Tracewheel) -> dict[str, int]:
    """Return the median time that the list of traces takes, for each query."""
    browser = server.signed_in()
    milliseconds = {}
    for name, query in _QUERIES.items():
        seconds = []
        for _ in range(_PAGE_LOADS):
            response = browser.get(f"/p/bench/?{query}").raise_for_status()
            seconds.append(response.elapsed.total_seconds())
        milliseconds[name] = round(1000 * median(seconds))
    return milliseconds


def _measure(database: str, traces: int) -> dict[str, Any]:
    with servers.tracewheel(database) as server:
        traffic = Traffic(seed=0)
        empty_rate_before = _median_ingest_rate(server, traffic)
        while traffic.count < traces:
            _add_ten_thousand_traces(server, traffic)
            print(f"{database}: {traffic.count:,} traces", file=sys.stderr)

        milliseconds = _page_milliseconds(server)
        full_rate = _median_ingest_rate(server, traffic)
        # An empty database is timed again, since a shared machine's speed drifts.
        with servers.tracewheel(database) as empty_server:
            empty_rate_after = _median_ingest_rate(empty_server, Traffic(seed=1))

    return {
        "milliseconds": milliseconds,
        "traces_a_second": {
            "empty_before": round(empty_rate_before),
            "full": round(full_rate),
            "empty_after": round(empty_rate_after),
        },
        "speed_kept": round(full_rate / max(empty_rate_before, empty_rate_after), 2),
    }


def _import_megabytes(traces: int) -> int:
    """Return the peak memory of `tracewheel import` on a file of this many traces."""
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | embedded_in(home)
        traffic = Traffic(seed=0)
        file = Path(home, "traces.jsonl")
        with file.open("wb") as output:
            for _ in range(traces // BATCH):
                output.write(traffic.json_batch())

        create_command = [servers.TRACEWHEEL, "project", "create", "bench"]
        subprocess.run(create_command, env=environment, check=True, stdout=subprocess.DEVNULL)
        import_command = [servers.TRACEWHEEL, "import", str(file), "--project", "bench"]
        process = subprocess.Popen(import_command, env=environment, stdout=sys.stderr)
        _, status, usage = os.wait4(process.pid, 0)

    if status:
        sys.exit("The import failed.")
    return round(usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--databases", nargs="+", choices=servers.DATABASES, default=servers.DATABASES
    )
    parser.add_argument("--traces", type=int, default=1_000_000)
    options = parser.parse_args()

    import_sizes = (options.traces // 100, options.traces // 10)
    import_megabytes = {size: _import_megabytes(size) for size in import_sizes}
    results: dict[str, Any] = {"import_megabytes": import_megabytes}
    for database in options.databases:
        results[database] = _measure(database, options.traces)
        print(results[database], file=sys.stderr)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
