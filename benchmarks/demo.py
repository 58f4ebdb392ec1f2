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

_SHOWN = ("seed", "accuracy", "corrections", "flags", "evaluation_labels", "live_feedback")


def _resident_bytes(root: psutil.Process) -> int:
    """Summed over processes, so shared libraries count once for each."""
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            total += process.memory_info().rss
    return total


def measure(arguments: list[str], shown: Sequence[str] = _SHOWN) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as home:
        file = Path(home, "report.json")
        command = [str(Path(sys.executable).with_name("tracewheel")), "demo", "--exit", *arguments]
        started = time.monotonic()
        peak = 0
        demo = subprocess.Popen(
            [*command, "--report", file], env=os.environ | embedded_in(home), stdout=2
        )
        while demo.poll() is None:
            peak = max(peak, _resident_bytes(psutil.Process(demo.pid)))
            time.sleep(0.25)
        if demo.returncode:
            sys.exit(demo.returncode)
        report = json.loads(file.read_text())
    return {name: report[name] for name in (*shown, "promoted")} | {
        "minutes": round((time.monotonic() - started) / 60, 1),
        "peak_gb": round(peak / 1e9, 2),
    }


def main() -> None:
    options = parse_options(__doc__)
    common = [f"--corrections={options.corrections}", f"--flags={options.flags}"]
    common.append(f"--data={options.data}")
    runs = [measure([*common, f"--seed={seed}"]) for seed in options.seeds]
    accuracies = [run["accuracy"] for run in runs]
    figures = {
        "final": fmean(accuracy["final"] for accuracy in accuracies),
        "grpo_gain": fmean(accuracy["grpo"] - accuracy["warm_start"] for accuracy in accuracies),
    }
    print(json.dumps(figures | {"runs": runs}))


if __name__ == "__main__":
    main()
