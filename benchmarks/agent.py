"""Runs `tracewheel demo --agent` for each seed, and on replay alone for the first."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from typing import Any

from benchmarks.demo import measure
from benchmarks.options import parse_options

_FIGURES = ("accuracy", "made_up", "turns")
_SHOWN = ("seed", "tools", *_FIGURES, "conversations", "supervised", "episodes", "dropped")


def _means(runs: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        name: {stage: fmean(run[name][stage] for run in runs) for stage in ("warm_start", "grpo")}
        for name in _FIGURES
    }


def main() -> None:
    seeds = parse_options(__doc__).seeds
    # Two at once, on half of the cores each, take less time than one after the other.
    os.environ["OMP_NUM_THREADS"] = str(max(1, (os.cpu_count() or 1) // 2))
    flags = [*([f"--seed={seed}"] for seed in seeds), [f"--seed={seeds[0]}", "--replay"]]
    asked = [["--agent", "--port=0", *own] for own in flags]
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda arguments: measure(arguments, _SHOWN), asked))
    figures = {"live": _means(runs[:-1]), "replay": _means(runs[-1:])}
    print(json.dumps(figures | {"runs": runs}))


if __name__ == "__main__":
    main()
