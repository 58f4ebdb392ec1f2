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

_PEAK_TRIALS = 10
_PRODUCTS_PER_TRIAL = 4
_PROFILED_KERNELS = 32


def clock() -> float:
    """Return the time, once the GPU has done its queued work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def peak_flops() -> float:
    """Return the rate of the best of several large matrix products, on random numbers."""
    if torch.cuda.is_available():
        square = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    else:
        square = torch.rand(512, 512)

    seconds = []
    for _ in range(_PEAK_TRIALS):
        started = clock()
        for _ in range(_PRODUCTS_PER_TRIAL):
            square @ square
        seconds.append((clock() - started) / _PRODUCTS_PER_TRIAL)
    return 2 * len(square) ** 3 / min(seconds)


class OurTrainer:
    """Takes GRPO steps with random rewards, and times their parts."""

    def __init__(self, workload: Workload) -> None:
        keep_freed_memory()
        if workload.gigabytes and torch.cuda.is_available():
            _, total = torch.cuda.mem_get_info()
            fraction = min(workload.gigabytes * 1e9 / total, 1.0)
            torch.cuda.set_per_process_memory_fraction(fraction)

        base = random_model(workload.shape).requires_grad_(False).eval()
        self._body_weights = active_parameters(base)
        self._head_weights = base.get_output_embeddings().weight.numel()
        model = lora.new_adapter(base, workload.rank)
        self._workload = workload
        self._backend = local_backend(model)
        self._optimiser = Optimiser(model, rate=1e-5)

    def step(self, number: int, *, profile: bool = False) -> dict[str, float]:
        """Take one step, and return its metrics."""
        started = clock()
        with _profiled(profile):
            samples = self._samples(number)
        sampled = clock()
        with _profiled(profile):
            self._backend.compute_gradients(samples, LossSettings(ratio_cap=2))
            self._optimiser.update(1)
        ended = clock()

        update_seconds = ended - sampled
        tree = PackedTree.of([sample.example for sample in samples])
        predicting = len(np.unique(tree.predictors))
        weights_met = len(tree) * self._body_weights + predicting * self._head_weights
        return {
            "seconds": ended - started,
            "sampling_ms_a_token": 1000 * (sampled - started) / self._workload.new_tokens,
            "update_seconds": update_seconds,
            "update_tokens_a_second": len(tree) / update_seconds,
            # A forward and a backward product with the frozen weights, for each distinct token.
            "update_flops": 4 * weights_met,
            "gigabytes": peak_gigabytes(),
            "token_budget": self._backend.token_budget,
        }

    def _samples(self, number: int) -> list[TrainingSample]:
        workload = self._workload
        prompts = workload.prompts(number)
        weight = 1 / (workload.tasks * workload.rollouts * workload.new_tokens)
        if workload.is_sampled:
            return self._sampled_replies(prompts, weight, seed=number)

        rng = random.Random(number)
        samples = []
        for prompt in prompts:
            reply = workload.random_tokens(workload.new_tokens, rng)
            samples.append(TrainingSample(TokenisedExample(prompt, reply), weight))
        return samples

    def _sampled_replies(
        self, prompts: list[tuple[int, ...]], weight: float, seed: int
    ) -> list[TrainingSample]:
        """Sample a group for each prompt, and give it the advantages of random rewards."""
        workload = self._workload
        rng = np.random.default_rng(seed)
        generations = [
            Generation(prompt, workload.new_tokens, count=workload.rollouts, rng=prompt_rng)
            for prompt, prompt_rng in zip(prompts, rng.spawn(len(prompts)), strict=True)
        ]
        # With no stop token, every reply has its full length.
        with self._backend.sampler(frozenset()).session(for_gradient=True) as sample:
            groups = sample(generations)

        samples = []
        for group in groups:
            counts = np.array([rollout.count for rollout in group.rollouts], dtype=float)
            rewards = rng.random(len(counts))
            values = advantages(rewards, counts, scaling="mean", min_spread=0)
            assert values is not None
            for rollout, advantage in zip(group.rollouts, values.tolist(), strict=True):
                training_sample = TrainingSample(
                    example=TokenisedExample(group.prompt, rollout.tokens),
                    weight=weight * rollout.count,
                    advantage=advantage,
                    sampled_logprobs=rollout.logprobs,
                )
                samples.append(training_sample)
        return samples


@contextmanager
def _profiled(enabled: bool) -> Iterator[None]:
    """Print the kernels that take the most time within the block."""
    if not enabled:
        yield
        return

    activities = torch.profiler.ProfilerActivity
    activity = activities.CUDA if torch.cuda.is_available() else activities.CPU
    with torch.profiler.profile(activities=[activity]) as profiler:
        yield

    events = sorted(profiler.key_averages(), key=_milliseconds, reverse=True)
    for event in events[:_PROFILED_KERNELS]:
        print(f"{_milliseconds(event):8.1f} ms {event.count:7} {event.key[:100]}", file=sys.stderr)
    print(file=sys.stderr)


def _milliseconds(event: Any) -> float:
    microseconds = event.self_device_time_total or event.self_cpu_time_total
    return float(microseconds / 1000)
