"""Tracewheel's side. It takes a step for each line of input."""

import random
import sys
import time
from dataclasses import replace

import torch

from benchmarks.gpu.workloads import active_parameters
from benchmarks.train.job import Job, report_ready, report_step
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
    """Count a forward and a backward product with the frozen weights, for each distinct token.

    `body` and `head` are the numbers of weights that a token meets in the layers and in the head.
    """
    tree = PrefixTree()
    prompts = PrefixTree()
    for group in batch.groups:
        prompts.add(group.tokenised_task.tokens)
        for member in group.rollouts:
            tree.add(group.tokenised_task.tokens + member.rollout.tokens[:-1])

    # Only a prompt's last token and the replies' tokens need logits.
    predicting = len(tree) - len(prompts) + len(batch.groups)
    return 4 * (len(tree) * body + predicting * head)


def main() -> None:
    job = Job.read(sys.argv[1])
    rng = random.Random(0)
    policy = load_policy(job.model, getattr(torch, job.dtype))
    body_weights = active_parameters(policy.model)
    head_weights = policy.model.get_output_embeddings().weight.numel()
    # With no stop token, every reply has its full length.
    policy.chat.stop_tokens = frozenset()
    policy = replace(policy, model=lora.new_adapter(policy.model, rank=job.rank))

    rubric = Rubric(terms=[LearnedTerm(name="random")])
    grader = Grader(rubric, reward_model=lambda answers: [rng.random() for _ in answers])
    config = TrainingConfig(
        steps=len(job.prompts) // job.tasks,
        group_size=job.group_size,
        max_new_tokens=job.new_tokens,
    )
    tasks = [
        TokenisedTask(Task("", Prompt.of([])), tuple(prompt["tokens"])) for prompt in job.prompts
    ]
    backend = backend_for(policy, config)
    sampler = backend.sampler(frozenset())
    collector = RolloutCollector(policy, grader, config, Environment())
    optimiser = Optimiser(policy.model, job.learning_rate)

    report_ready()
    for step, _ in enumerate(sys.stdin, 1):
        step_tasks = tasks[(step - 1) * job.tasks : step * job.tasks]
        started = time.perf_counter()
        batch = collector.collect(step_tasks, sampler, step)
        for group in batch.groups:
            grpo.set_advantages(group, config)
        grpo.compute_gradients(backend, batch.groups, config, anchor={})
        optimiser.update(1)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        seconds = time.perf_counter() - started

        assert all(group.has_advantages for group in batch.groups)
        report_step(seconds, flops=_useful_flops(batch, body_weights, head_weights))


if __name__ == "__main__":
    main()
