"""Alternates Tracewheel's GRPO step with TRL's, each in a process of its own."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch
from transformers import AutoTokenizer

from benchmarks.options import DATA
from benchmarks.train.job import METRICS, READY, Job
from benchmarks.train.random_models import ARCHITECTURES, save_random_model
from benchmarks.train.trl_environment import install_trl
from benchmarks.train.workloads import WORKLOADS, draw_prompts
from learning.backends.frozen_matmul import frozen_matmul
from learning.hardware import best_device, best_dtype
from learning.models import lora
from learning.models.chat import ChatRenderer
from learning.models.policy import load_meta_model
from learning.models.pretrained import load_pretrained

# What `keep_freed_memory` sets in a trainer, here for both.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
_OUR_COMMAND = [sys.executable, "-m", "benchmarks.train.ours"]
_RANK = 8
_LARGE_BATCH_FACTOR = 10
_PEAK_MATRIX_SIZE = 2048

_Metrics = dict[str, float]


@contextmanager
def _trainer(command: list[str], job: Job) -> Iterator[Callable[[], _Metrics]]:
    """Start a trainer's process, and yield a function that makes it take one step."""
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(asdict(job), file)
        file.flush()
        with subprocess.Popen(
            [*command, file.name],
            env=os.environ | _ALLOCATOR,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as child:

            def step() -> _Metrics:
                print(file=child.stdin, flush=True)
                return dict(json.loads(_read_after(METRICS, child)))

            _read_after(READY, child)
            yield step
            child.kill()


def _read_after(prefix: str, child: subprocess.Popen[str]) -> str:
    """Return the rest of the child's next line that begins with `prefix`."""
    assert child.stdout
    for line in child.stdout:
        if line.startswith(prefix):
            return line.removeprefix(prefix)
    sys.exit("A trainer has failed.")


def _peak_flops() -> float:
    """Return the rate of the best of several large products, by torch's kernel or by ours."""
    size = _PEAK_MATRIX_SIZE
    square = torch.randn(size, size, dtype=best_dtype(), device=best_device())
    seconds = []
    for multiply in (torch.mm, frozen_matmul) * 8:
        started = time.perf_counter()
        # Reading a value waits for the device.
        multiply(square, square)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)


def _prepare_job(name: str, options: argparse.Namespace, folder: Path) -> Job:
    """Return a workload's job. If it needs a random model, that is saved in `folder`."""
    workload = WORKLOADS[name]
    tokenizer = load_pretrained(AutoTokenizer, options.model)
    model = options.model
    if name in ARCHITECTURES:
        model = save_random_model(name, tokenizer, folder)

    # TRL adapts the same layers as we do, and so no experts.
    adapter = lora.new_adapter(load_meta_model(model), rank=_RANK).peft_config[lora.TRAINED]
    chat = ChatRenderer(tokenizer, frozenset())
    prompt_count = _LARGE_BATCH_FACTOR * workload.tasks * options.rounds
    micro_batch = 1 if name == "long_prefix" else 8
    return Job(
        model=model,
        dtype=str(best_dtype()).removeprefix("torch."),
        rank=_RANK,
        target_modules=sorted(adapter.target_modules),
        learning_rate=1e-5,
        tasks=workload.tasks,
        group_size=workload.group_size,
        new_tokens=workload.new_tokens,
        prompts=draw_prompts(name, options.data, chat, prompt_count),
        trl_settings={"micro_batch": micro_batch} | options.trl,
    )


def _measure(name: str, job: Job, rounds: int, trl_python: str) -> dict[str, Any]:
    """Let the two trainers take steps in turn, and return the workload's results."""
    trl_command = [trl_python, "-m", "benchmarks.train.peer"]
    ours: list[_Metrics] = []
    trl: list[_Metrics] = []
    with _trainer(_OUR_COMMAND, job) as our_step, _trainer(trl_command, job) as trl_step:
        for _ in range(rounds):
            ours.append(our_step())
            print(name, "ours", ours[-1], file=sys.stderr)
            trl.append(trl_step())
            print(name, "trl", trl[-1], file=sys.stderr)

    our_seconds = [step["seconds"] for step in ours]
    trl_seconds = [step["seconds"] for step in trl]
    speedups = [slow / fast for fast, slow in zip(our_seconds, trl_seconds, strict=True)]
    our_flops = median(step["flops"] / step["seconds"] for step in ours)
    peak_flops = _peak_flops()
    results = {
        "parameters": load_meta_model(job.model).num_parameters(),
        "speedup": median(speedups),
        "seconds": {"ours": median(our_seconds), "trl": median(trl_seconds)},
        "gigabytes": {"ours": ours[-1]["gigabytes"], "trl": trl[-1]["gigabytes"]},
        "peak_gigaflops": peak_flops / 1e9,
        "share_of_peak": our_flops / peak_flops,
    }

    if name == "short":
        large_job = replace(job, tasks=_LARGE_BATCH_FACTOR * job.tasks)
        with _trainer(_OUR_COMMAND, large_job) as large_step:
            results["ten_times_the_batch"] = large_step()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--trl", type=json.loads, default={}, help="GRPOConfig's, as JSON.")
    options = parser.parse_args()

    trl_python = install_trl()
    details = {}
    with tempfile.TemporaryDirectory() as models:
        for name in options.workloads:
            job = _prepare_job(name, options, Path(models, name))
            details[name] = _measure(name, job, options.rounds, trl_python)

    speedup = {name: round(results["speedup"], 2) for name, results in details.items()}
    print(json.dumps({"speedup": speedup, "precision": str(best_dtype()), "workloads": details}))


if __name__ == "__main__":
    main()
