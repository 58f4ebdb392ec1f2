"""Tracewheel's side. It takes a step for each line of input."""

import json
import random
import resource
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.gpu.workloads import active_parameters
from learning.environments.environment import Environment
from learning.models import lora
from learning.models.policy import load_policy
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm, Rubric
from learning.sampling.prefix_tree import PrefixTree
from learning.training import grpo
from learning.training.backend_setup import backend_for
from learning.training.config import TrainingConfig
from learning.training.groups import TokenisedTask
from learning.training.optimiser import Optimiser
from learning.training.rollout_collector import Batch, RolloutCollector
from learning.types import Prompt, Task


def _useful_flops(batch: Batch, body: float, head: int) -> float:
    """A forward and a backward product with the frozen weights, for each distinct token."""
    tree = PrefixTree()
    prompts = PrefixTree()
    for group in batch.groups:
        prompts.add(group.item.tokens)
        for member in group.rollouts:
            tree.add(group.item.tokens + member.rollout.tokens[:-1])
    return 4 * (len(tree) * body + (len(tree) - len(prompts) + len(batch.groups)) * head)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_text())
    rng = random.Random(0)
    policy = load_policy(job["model"], getattr(torch, job["dtype"]))
    size = job["tasks"]
    sizes = active_parameters(policy.model), policy.model.get_output_embeddings().weight.numel()
    # Forces the replies' length.
    policy.chat.stop_tokens = frozenset()
    policy = replace(policy, model=lora.new_adapter(policy.model, rank=8))
    rubric = Rubric(terms=[LearnedTerm(name="random")])
    grader = Grader(rubric, reward_model=lambda answers: [rng.random() for _ in answers])
    config = TrainingConfig(
        steps=len(job["prompts"]) // size, group_size=job["group"], max_new_tokens=job["new_tokens"]
    )
    items = [
        TokenisedTask(Task("", Prompt.of([])), tuple(prompt["tokens"])) for prompt in job["prompts"]
    ]
    backend = backend_for(policy, config)
    sampler = backend.sampler(frozenset())
    collector = RolloutCollector(policy, grader, config, Environment())
    optimiser = Optimiser(policy.model, job["rate"])
    print("ready", flush=True)
    for step, _ in enumerate(sys.stdin, 1):
        started = time.perf_counter()
        batch = collector.collect(items[(step - 1) * size : step * size], sampler, step)
        for group in batch.groups:
            grpo.set_advantages(group, config)
        grpo.compute_gradients(backend, batch.groups, config, anchor={})
        optimiser.update(1)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        figures = {
            "seconds": time.perf_counter() - started,
            "gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
            "flops": _useful_flops(batch, *sizes),
        }
        assert all(group.teaches for group in batch.groups)
        print("figures", json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
