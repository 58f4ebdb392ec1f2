"""Tracewheel's side: the trainer's own sampler, advantages, backend and optimiser."""

import random
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from benchmarks.gpu.workloads import Workload, active_parameters, peak_gigabytes, random_model
from learning.backends.packing import PackedTree
from learning.backends.protocol import LossSettings, TokenisedExample, TrainingSample
from learning.backends.selection import local_backend
from learning.hardware import keep_freed_memory
from learning.models import lora
from learning.sampling.generation import Generation
from learning.training.advantages import advantages
from learning.training.optimiser import Optimiser


def clock() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_flops() -> float:
    """Return the rate of the best of several large matrix products, on random numbers."""
    options: dict[str, Any] = {"device": "cuda", "dtype": torch.bfloat16}
    square = (
        torch.randn(8192, 8192, **options) if torch.cuda.is_available() else torch.rand(512, 512)
    )
    seconds = []
    for _ in range(10):
        started = clock()
        for _ in range(4):
            square @ square
        seconds.append((clock() - started) / 4)
    return 2 * len(square) ** 3 / min(seconds)


class Ours:
    def __init__(self, workload: Workload) -> None:
        keep_freed_memory()
        if workload.gigabytes and torch.cuda.is_available():
            total = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(workload.gigabytes * 1e9 / total, 1.0))
        base = random_model(workload.shape).requires_grad_(False).eval()
        self._body = active_parameters(base)
        self._head = base.get_output_embeddings().weight.numel()
        model = lora.new_adapter(base, workload.rank)
        self._workload = workload
        self._backend = local_backend(model)
        self._optimiser = Optimiser(model, rate=1e-5)

    def step(self, number: int, *, profile: bool = False) -> dict[str, float]:
        started = clock()
        with _profiled(profile):
            samples = self._samples(number)
        sampled = clock()
        with _profiled(profile):
            self._backend.compute_gradients(samples, LossSettings(ratio_cap=2))
            self._optimiser.update(1)
        ended = clock()
        tree = PackedTree.of([sample.example for sample in samples])
        predicting = len(np.unique(tree.predictors))
        return {
            "seconds": ended - started,
            "sampling_ms_a_token": 1000 * (sampled - started) / self._workload.new_tokens,
            "update_seconds": ended - sampled,
            "update_tokens_a_second": len(tree) / (ended - sampled),
            # A forward and a backward product with the frozen weights, for each distinct token.
            "update_flops": 4 * (len(tree) * self._body + predicting * self._head),
            "gigabytes": peak_gigabytes(),
            "token_budget": self._backend.token_budget,
        }

    def _samples(self, number: int) -> list[TrainingSample]:
        workload = self._workload
        prompts = workload.prompts(number)
        weight = 1 / (workload.tasks * workload.rollouts * workload.new_tokens)
        if not workload.is_sampled:
            rng = random.Random(number)
            replies = [workload.tokens(workload.new_tokens, rng) for _ in prompts]
            return [
                TrainingSample(example, weight)
                for example in map(TokenisedExample, prompts, replies)
            ]

        rewards = np.random.default_rng(number)
        generations = [
            Generation(prompt, workload.new_tokens, workload.rollouts, rng=rng)
            for prompt, rng in zip(prompts, rewards.spawn(len(prompts)), strict=True)
        ]
        # With no stop token, every reply has its full length.
        with self._backend.sampler(frozenset()).session(for_gradient=True) as sample:
            groups = sample(generations)
        samples = []
        for group in groups:
            counts = np.array([rollout.count for rollout in group.rollouts], dtype=float)
            values = advantages(rewards.random(len(counts)), counts, scaling="mean", min_spread=0)
            assert values is not None
            samples += [
                TrainingSample(
                    TokenisedExample(group.prompt, rollout.tokens),
                    weight * rollout.count,
                    advantage,
                    rollout.logprobs,
                )
                for rollout, advantage in zip(group.rollouts, values.tolist(), strict=True)
            ]
        return samples


@contextmanager
def _profiled(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    kinds = torch.profiler.ProfilerActivity
    activity = kinds.CUDA if torch.cuda.is_available() else kinds.CPU
    with torch.profiler.profile(activities=[activity]) as profiler:
        yield
    events = profiler.key_averages()
    times = [(event.self_device_time_total or event.self_cpu_time_total, event) for event in events]
    for microseconds, event in sorted(times, key=lambda pair: -pair[0])[:32]:
        print(f"{microseconds / 1000:8.1f} ms {event.count:7} {event.key[:100]}", file=sys.stderr)
    print(file=sys.stderr)
