"""Runs `tracewheel demo --agent` for each seed, and on replay alone for the first."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import Any

from benchmarks.demo import measure_demo
from benchmarks.options import parse_options

_METRICS = ("accuracy", "made_up", "turns")
_STAGES = ("warm_start", "grpo")
_REPORT_KEYS = ("seed", "tools", *_METRICS, "conversations", "supervised", "episodes", "dropped")
# Two at once, on half of the cores each, take less time than one after the other.
_DEMOS_AT_ONCE = 2


def _measure(flags: list[str]) -> dict[str, Any]:
    return measure_demo(["--agent", "--port=0", *flags], _REPORT_KEYS)


def _means(runs: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    """Return each metric's mean over the runs, for each stage."""
    means = {}
    for metric in _METRICS:
        values = [run[metric] for run in runs]
        means[metric] = {stage: fmean(value[stage] for value in values) for stage in _STAGES}
    return means


def main() -> None:
    seeds = parse_options(__doc__).seeds
    cores = os.cpu_count() or 1
    os.environ["OMP_NUM_THREADS"] = str(max(1, cores // _DEMOS_AT_ONCE))

    live_flags = [[f"--seed={seed}"] for seed in seeds]
    replay_flags = [f"--seed={seeds[0]}", "--replay"]
    with ThreadPoolExecutor(_DEMOS_AT_ONCE) as pool:
        runs = list(pool.map(_measure, [*live_flags, replay_flags]))

    *live_runs, replay_run = runs
    results = {
        "live": _means(live_runs),
        "replay": _means([replay_run]),
        "runs": runs,
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
