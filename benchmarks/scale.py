"""Pages, filters, searches and ingest with a million traces, and an import's memory."""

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
from benchmarks.ingest import rate_of
from benchmarks.options import embedded_in
from benchmarks.traffic import BATCH, WORDS, Traffic

_SAMPLE = 10_000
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


def _ingest_rate(server: servers.Tracewheel, traffic: Traffic) -> float:
    return median(rate_of(server, traffic, "otlp", _SAMPLE) for _ in range(3))


def _measure(database: str, traces: int) -> dict[str, Any]:
    with servers.tracewheel(database) as server:
        traffic = Traffic(0)
        at_first = _ingest_rate(server, traffic)
        while traffic.count < traces:
            # A tenth come by webhook, with a label and a score.
            server.send("/v1/traces", [traffic.otlp_batch() for _ in range(9_000 // BATCH)], 2)
            server.send("/api/v1/traces", [traffic.json_batch(1_000, judged=True)], 1)
            print(f"{database}: {traffic.count:,} traces", file=sys.stderr)
        browser = server.signed_in()
        milliseconds = {}
        for name, query in _QUERIES.items():
            replies = [browser.get(f"/p/bench/?{query}").raise_for_status() for _ in range(5)]
            milliseconds[name] = round(
                1000 * median(reply.elapsed.total_seconds() for reply in replies)
            )
        when_full = _ingest_rate(server, traffic)
        with servers.tracewheel(database) as empty:
            # Again, since a shared machine's speed drifts.
            at_last = _ingest_rate(empty, Traffic(1))
    rates = {"empty_before": at_first, "full": when_full, "empty_after": at_last}
    return {
        "milliseconds": milliseconds,
        "traces_a_second": {name: round(rate) for name, rate in rates.items()},
        "speed_kept": round(when_full / max(at_first, at_last), 2),
    }


def _import_megabytes(traces: int) -> int:
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | embedded_in(home)
        traffic = Traffic(0)
        with (file := Path(home, "traces.jsonl")).open("wb") as output:
            output.writelines(traffic.json_batch() for _ in range(traces // BATCH))
        create = [servers.TRACEWHEEL, "project", "create", "bench"]
        subprocess.run(create, env=environment, check=True, stdout=subprocess.DEVNULL)
        command = [servers.TRACEWHEEL, "import", str(file), "--project", "bench"]
        _, status, usage = os.wait4(subprocess.Popen(command, env=environment, stdout=2).pid, 0)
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
    sizes = (options.traces // 100, options.traces // 10)
    figures: dict[str, Any] = {"import_megabytes": {n: _import_megabytes(n) for n in sizes}}
    for database in options.databases:
        figures[database] = _measure(database, options.traces)
        print(figures[database], file=sys.stderr)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
