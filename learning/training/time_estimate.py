"""Times a small step of each stage, to say what a run would take. It spoils the trainer."""

import math
import time
from dataclasses import dataclass

import numpy as np

from learning.models import lora
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric
from learning.training import grpo, supervised
from learning.training.optimiser import Optimiser
from learning.training.run import Trainer
from learning.training.warm_start import WarmStartSchedule

_TASKS = 8
_JUDGE_OVERHEAD_TOKENS = 250


@dataclass
class Estimate:
    seconds: float = 0
    judge_calls: int = 0
    judge_tokens: int = 0
    groups: int = 0
    groups_with_spread: int = 0


def estimate_time(trainer: Trainer, rubric: Rubric) -> Estimate:
    plan = trainer.plan
    config = trainer.config
    estimate = Estimate()
    optimiser = Optimiser(trainer.model, 0)
    rng = np.random.default_rng(0)
    if plan.examples:
        some = plan.tokeniser.examples(plan.examples[-(config.warm_start_batch or 1) :])
        started = time.perf_counter()
        supervised.compute_gradients(trainer.backend, some)
        optimiser.update(1)
        estimate.seconds += WarmStartSchedule.of(plan).usual_steps * (time.perf_counter() - started)
    if plan.tasks:
        chosen = rng.permutation(len(plan.tasks))[:_TASKS]
        items = plan.tokeniser.tasks(plan.tasks[position] for position in chosen)
        started = time.perf_counter()
        batch = trainer.collector.collect(items, trainer.sampler, step=1)
        for group in batch.groups:
            grpo.set_advantages(group, config)
        grpo.compute_gradients(trainer.backend, batch.groups, config, lora.snapshot(trainer.model))
        each = (time.perf_counter() - started) / len(items)
        lengths = [
            len(rollout.rollout.tokens) for group in batch.groups for rollout in group.rollouts
        ] or [0]
        steps = config.steps or 0
        rollouts = len(lengths)
        groups = steps * min(config.tasks_per_step, len(plan.tasks))
        checked = len(plan.validation_tasks) * (1 + math.ceil(steps / config.validate_every))
        replies = groups * rollouts / len(items) + checked
        estimate.seconds += each * replies / (rollouts / len(items))

        prompt = np.mean([len(item.tokens) for item in items]) + _JUDGE_OVERHEAD_TOKENS
        reply = np.mean(lengths)
        judged, ranked = (
            sum(isinstance(t, k) for t in rubric.terms) for k in (JudgeTerm, RankTerm)
        )
        estimate.judge_calls = round(judged * replies + ranked * groups)
        estimate.judge_tokens = round(
            estimate.judge_calls * prompt + (judged + ranked) * replies * reply
        )
        estimate.groups = len(items)
        estimate.groups_with_spread = sum(group.teaches for group in batch.groups)
    return estimate
