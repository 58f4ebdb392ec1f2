"""Alternates Tracewheel's GRPO step with TRL's, each in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoTokenizer

from benchmarks.options import BANK_TRIAGE
from benchmarks.servers import peer_command
from benchmarks.train.random_models import ARCHITECTURES, save_random_model
from benchmarks.train.workloads import SHAPES, workload
from learning.backends.frozen_matmul import frozen_matmul
from learning.hardware import best_device, best_dtype
from learning.models import lora
from learning.models.chat import ChatRenderer
from learning.models.policy import load_shape
from learning.models.pretrained import load_pretrained

# What `keep_freed_memory` sets in a trainer, here for both.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


@contextmanager
def _trainer(command: list[str], job: dict[str, Any]) -> Iterator[Callable[[], dict[str, float]]]:
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(job, file)
        file.flush()
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, file.name], env=os.environ | _ALLOCATOR, **pipes) as child:

            def read(word: str) -> str:
                lines = (line for line in child.stdout or () if line.startswith(word))
                return next(lines, "").removeprefix(word) or sys.exit("A trainer has failed.")

            def step() -> dict[str, float]:
                print(file=child.stdin, flush=True)
                return dict(json.loads(read("figures")))

            read("ready")
            yield step
            child.kill()


def _peak_flops() -> float:
    """The best of several large products, by torch's kernel or by ours."""
    square = torch.randn(2048, 2048, dtype=best_dtype(), device=best_device())
    best = 0.0
    for multiply in (torch.mm, frozen_matmul) * 8:
        started = time.perf_counter()
        multiply(square, square)[0, 0].item()
        best = max(best, 2 * 2048**3 / (time.perf_counter() - started))
    return best


def _measure(name: str, options: argparse.Namespace, python: str, folder: Path) -> dict[str, Any]:
    tokenizer = load_pretrained(AutoTokenizer, options.model)
    chat = ChatRenderer(tokenizer, frozenset())
    model = save_random_model(name, tokenizer, folder) if name in ARCHITECTURES else options.model
    shape = load_shape(model)
    parameters = shape.num_parameters()
    adapter = lora.new_adapter(shape, rank=8).peft_config[lora.TRAINED]
    count = 10 * SHAPES[name]["tasks"] * options.rounds
    job: dict[str, Any] = SHAPES[name] | {
        "model": model,
        # TRL adapts the same layers as we do, and so no experts.
        "targets": sorted(adapter.target_modules),
        "dtype": str(best_dtype()).removeprefix("torch."),
        "rate": 1e-5,
        "trl": {"micro_batch": 1 if name == "long_prefix" else 8} | options.trl,
        "prompts": workload(name, options.data, chat, count),
    }
    ours = [sys.executable, "-m", "benchmarks.train.ours"]
    commands = {"ours": ours, "trl": [python, "-P", str(Path(__file__).with_name("peer.py"))]}
    steps: dict[str, list[dict[str, float]]] = {side: [] for side in commands}
    with ExitStack() as stack:
        trainers = {side: stack.enter_context(_trainer(it, job)) for side, it in commands.items()}
        for _ in range(options.rounds):
            for side, step in trainers.items():
                steps[side].append(step())
                print(name, side, steps[side][-1], file=sys.stderr)
    pairs = list(zip(steps["ours"], steps["trl"], strict=True))
    peak = _peak_flops()
    figures = {
        "parameters": parameters,
        "speedup": median(theirs["seconds"] / own["seconds"] for own, theirs in pairs),
        "seconds": {side: median(it["seconds"] for it in own) for side, own in steps.items()},
        "gigabytes": {side: own[-1]["gigabytes"] for side, own in steps.items()},
        "peak_gigaflops": peak / 1e9,
        "share_of_peak": median(it["flops"] / it["seconds"] for it in steps["ours"]) / peak,
    }
    if name == "short":
        with _trainer(ours, job | {"tasks": 10 * job["tasks"]}) as step:
            figures["ten_times_the_batch"] = step()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=BANK_TRIAGE.parent)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workloads", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trl", type=json.loads, default={}, help="GRPOConfig's, as JSON.")
    options = parser.parse_args()
    same = [f"{name}=={version(name)}" for name in ("torch", "transformers", "peft")]
    python = peer_command("trl", "python", ["trl==1.20.0", *same])
    with tempfile.TemporaryDirectory() as models:
        details = {
            name: _measure(name, options, python, Path(models, name)) for name in options.workloads
        }
    speedup = {name: round(figures["speedup"], 2) for name, figures in details.items()}
    print(json.dumps({"speedup": speedup, "precision": str(best_dtype()), "workloads": details}))


if __name__ == "__main__":
    main()
