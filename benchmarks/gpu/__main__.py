"""Times each workload, and TRL on `step`, one after another in processes of their own."""

import argparse
import json
import os
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec
from statistics import median
from typing import Any

import torch

from benchmarks.gpu.workloads import WORKLOADS, Workload

_TRL = {"per_device_train_batch_size": 2, "gradient_checkpointing": False}
# What `keep_freed_memory` sets in a trainer, here for both.
_ALLOCATOR = {"PYTORCH_ALLOC_CONF": "expandable_segments:True"}


def _ours(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    from benchmarks.gpu.ours import Ours, peak_flops

    peak = peak_flops()
    trainer = Ours(workload)
    steps = []
    for number in range(1 + options.rounds):
        steps.append(trainer.step(number))
        print(steps[-1], file=sys.stderr)
    if options.profile:
        trainer.step(len(steps), profile=True)
    figures = _medians(steps)
    figures["peak_teraflops"] = peak / 1e12
    figures["update_share_of_peak"] = figures.pop("update_flops") / figures["update_seconds"] / peak
    if not workload.is_sampled:
        del figures["sampling_ms_a_token"]
    return figures


def _trl(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    from benchmarks.gpu.peer import trl_steps

    return _medians(trl_steps(workload, 1 + options.trl_rounds, _TRL | options.trl))


def _medians(steps: list[dict[str, float]]) -> dict[str, float]:
    """The first step compiles and warms up, so it is reported apart."""
    figures = {name: median(step[name] for step in steps[1:] or steps) for name in steps[0]}
    return figures | {"gigabytes": steps[-1]["gigabytes"], "first_seconds": steps[0]["seconds"]}


def _in_a_process(python: str, side: str, workload: str) -> dict[str, Any]:
    command = [python, "-m", "benchmarks.gpu", *sys.argv[1:], "--side", side, workload]
    output = subprocess.check_output(command, env=os.environ | _ALLOCATOR, text=True)
    print(workload, side, output.splitlines()[-1], file=sys.stderr)
    return dict(json.loads(output.splitlines()[-1]))


def _python_with_trl() -> str:
    if find_spec("trl"):
        return sys.executable
    from benchmarks.servers import peer_command

    same = [f"{name}=={version(name)}" for name in ("torch", "transformers", "peft")]
    return peer_command("trl", "python", ["trl==1.20.0", *same])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["step", "long"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trl-rounds", type=int, default=1)
    parser.add_argument("--no-trl", action="store_true")
    parser.add_argument("--trl", type=json.loads, default={}, help="GRPOConfig's, as JSON.")
    parser.add_argument("--profile", action="store_true", help="List one more step's kernels.")
    parser.add_argument("--tiny", action="store_true", help="The default where there is no GPU.")
    parser.add_argument("--side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    is_tiny = options.tiny or not torch.cuda.is_available()

    if options.side:
        side, name = options.side
        workload = WORKLOADS[name].tiny() if is_tiny else WORKLOADS[name]
        print(json.dumps({"ours": _ours, "trl": _trl}[side](workload, options)))
        return
    figures = {name: _in_a_process(sys.executable, "ours", name) for name in options.workloads}
    if "step" in figures and not options.no_trl:
        step = figures["step"]
        step["trl"] = _in_a_process(_python_with_trl(), "trl", "step")
        step["speedup"] = step["trl"]["seconds"] / step["seconds"]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    print(json.dumps({"device": device, "tiny": is_tiny, "workloads": figures}))


if __name__ == "__main__":
    main()
