"""Runs `tracewheel demo` for each seed, and watches the memory of all its processes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil

from benchmarks.options import embedded_in, parse_options
from benchmarks.servers import TRACEWHEEL

_REPORT_KEYS = ("seed", "accuracy", "corrections", "flags", "evaluation_labels", "live_feedback")
_POLL_SECONDS = 0.25


def _resident_bytes(root: psutil.Process) -> int:
    """Sum the memory of a process and its descendants. Shared libraries count once for each."""
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            total += process.memory_info().rss
    return total


def measure_demo(arguments: list[str], report_keys: Sequence[str]) -> dict[str, Any]:
    """Run one demo, and return these keys of its report with its time and its peak memory."""
    with tempfile.TemporaryDirectory() as home:
        report_file = Path(home, "report.json")
        started = time.monotonic()
        demo = subprocess.Popen(
            [TRACEWHEEL, "demo", "--exit", *arguments, "--report", report_file],
            env=os.environ | embedded_in(home),
            stdout=sys.stderr,
        )

        peak_bytes = 0
        while demo.poll() is None:
            peak_bytes = max(peak_bytes, _resident_bytes(psutil.Process(demo.pid)))
            time.sleep(_POLL_SECONDS)
        if demo.returncode:
            sys.exit(demo.returncode)
        report = json.loads(report_file.read_text())

    seconds = time.monotonic() - started
    results = {key: report[key] for key in report_keys}
    results["promoted"] = report["promoted"]
    results["minutes"] = round(seconds / 60, 1)
    results["peak_gb"] = round(peak_bytes / 1e9, 2)
    return results


def main() -> None:
    options = parse_options(__doc__)
    runs = []
    for seed in options.seeds:
        arguments = [
            f"--corrections={options.corrections}",
            f"--flags={options.flags}",
            f"--data={options.data}",
            f"--seed={seed}",
        ]
        runs.append(measure_demo(arguments, _REPORT_KEYS))

    accuracies = [run["accuracy"] for run in runs]
    results = {
        "final": fmean(accuracy["final"] for accuracy in accuracies),
        "grpo_gain": fmean(accuracy["grpo"] - accuracy["warm_start"] for accuracy in accuracies),
        "runs": runs,
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
