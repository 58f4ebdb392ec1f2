"""Times each workload, and TRL on `step`, one after another in processes of their own."""

import argparse
import json
import os
import subprocess
import sys
from importlib.util import find_spec
from statistics import median
from typing import Any

import torch

from benchmarks.gpu.workloads import WORKLOADS, Workload
from benchmarks.train.trl_environment import install_trl

_TRL_DEFAULTS = {"per_device_train_batch_size": 2, "gradient_checkpointing": False}
# What `keep_freed_memory` sets in a trainer, here for both.
_ALLOCATOR = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}


def _measure_ours(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    # Each side is imported only in its own process, since TRL's environment lacks our packages.
    from benchmarks.gpu.ours import OurTrainer, peak_flops

    peak = peak_flops()
    trainer = OurTrainer(workload)
    steps = []
    for number in range(1 + options.rounds):
        steps.append(trainer.step(number))
        print(steps[-1], file=sys.stderr)
    if options.profile:
        trainer.step(len(steps), profile=True)

    metrics = _medians(steps)
    metrics["peak_teraflops"] = peak / 1e12
    update_rate = metrics.pop("update_flops") / metrics["update_seconds"]
    metrics["update_share_of_peak"] = update_rate / peak
    if not workload.is_sampled:
        del metrics["sampling_ms_a_token"]
    return metrics


def _measure_trl(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    from benchmarks.gpu.peer import trl_steps

    steps = trl_steps(workload, 1 + options.trl_rounds, _TRL_DEFAULTS | options.trl)
    return _medians(steps)


def _medians(steps: list[dict[str, float]]) -> dict[str, float]:
    """Return each metric's median. The first step compiles and warms up, so it is given apart."""
    warm_steps = steps[1:] or steps
    metrics = {}
    for name in steps[0]:
        metrics[name] = median(step[name] for step in warm_steps)
    metrics["gigabytes"] = steps[-1]["gigabytes"]
    metrics["first_seconds"] = steps[0]["seconds"]
    return metrics


def _measure_in_subprocess(python: str, side: str, workload: str) -> dict[str, Any]:
    """Run this command again for one side and one workload, and return what that prints."""
    command = [python, "-m", "benchmarks.gpu", *sys.argv[1:], "--side", side, workload]
    output = subprocess.check_output(command, env=os.environ | _ALLOCATOR, text=True)
    last_line = output.splitlines()[-1]
    print(workload, side, last_line, file=sys.stderr)
    return dict(json.loads(last_line))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["step", "long"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trl-rounds", type=int, default=1)
    parser.add_argument("--no-trl", action="store_true")
    parser.add_argument("--trl", type=json.loads, default={}, help="GRPOConfig's, as JSON.")
    parser.add_argument("--profile", action="store_true", help="List one more step's kernels.")
    parser.add_argument("--tiny", action="store_true", help="The default where there is no GPU.")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    is_tiny = options.tiny or not torch.cuda.is_available()

    if options.side:
        side, name = options.side
        workload = WORKLOADS[name]
        if is_tiny:
            workload = workload.tiny()
        measure = _measure_trl if side == "trl" else _measure_ours
        print(json.dumps(measure(workload, options)))
        return

    results = {}
    for name in options.workloads:
        results[name] = _measure_in_subprocess(sys.executable, "ours", name)

    if "step" in results and not options.no_trl:
        trl_python = sys.executable if find_spec("trl") else install_trl()
        step = results["step"]
        step["trl"] = _measure_in_subprocess(trl_python, "trl", "step")
        step["speedup"] = step["trl"]["seconds"] / step["seconds"]

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    print(json.dumps({"device": device, "tiny": is_tiny, "workloads": results}))


if __name__ == "__main__":
    main()
