"""Times a small step of each stage, to say what a run would take."""

import math
import time
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from learning.models import lora
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric
from learning.training import grpo, supervised
from learning.training.groups import Group, all_rollouts
from learning.training.optimiser import Optimiser
from learning.training.records import TimeEstimate
from learning.training.run import Trainer
from learning.training.warm_start_schedule import WarmStartSchedule

_TRIAL_TASKS = 8
_JUDGE_OVERHEAD_TOKENS = 250


@dataclass(frozen=True)
class _TrialStep:
    groups: list[Group]
    seconds: float


def estimate_time(trainer: Trainer, rubric: Rubric) -> TimeEstimate:
    """Estimate the run's time and its use of the judge.

    This leaves gradients in the trainer's model, so the trainer must not be run afterwards.
    """
    estimate = TimeEstimate(
        seconds=0, judge_calls=0, judge_tokens=0, groups=0, groups_with_spread=0
    )
    if trainer.plan.examples:
        steps = WarmStartSchedule.of(trainer.plan).usual_steps
        estimate.seconds += steps * _time_warm_start_step(trainer)
    if trainer.plan.tasks:
        _add_grpo(estimate, trainer, rubric)
    return estimate


def _time_warm_start_step(trainer: Trainer) -> float:
    batch_size = trainer.config.warm_start_batch or 1
    examples = trainer.plan.tokeniser.examples(trainer.plan.examples[-batch_size:])
    optimiser = Optimiser(trainer.model, rate=0)

    started = time.perf_counter()
    supervised.compute_gradients(trainer.backend, examples)
    optimiser.update(share_of_rate=1)
    return time.perf_counter() - started


def _try_grpo_step(trainer: Trainer) -> _TrialStep:
    plan = trainer.plan
    positions = np.random.default_rng(0).permutation(len(plan.tasks))[:_TRIAL_TASKS]
    tasks = plan.tokeniser.tasks(plan.tasks[position] for position in positions)

    started = time.perf_counter()
    groups = trainer.collector.collect(tasks, trainer.sampler, step=1).groups
    for group in groups:
        grpo.set_advantages(group, trainer.config)
    anchor = lora.snapshot(trainer.model)
    grpo.compute_gradients(trainer.backend, groups, trainer.config, anchor)
    return _TrialStep(groups, seconds=time.perf_counter() - started)


def _add_grpo(estimate: TimeEstimate, trainer: Trainer, rubric: Rubric) -> None:
    """Scale a trial step up to the whole run, by the number of distinct replies."""
    plan = trainer.plan
    config = trainer.config
    trial = _try_grpo_step(trainer)
    reply_lengths = [len(rollout.tokens) for rollout in all_rollouts(trial.groups)] or [0]
    trial_replies = len(reply_lengths)

    steps = config.steps or 0
    run_groups = steps * min(config.tasks_per_step, len(plan.tasks))
    training_replies = run_groups * trial_replies / len(trial.groups)
    validations = 1 + math.ceil(steps / config.validate_every)
    run_replies = training_replies + validations * len(plan.validation_tasks)
    estimate.seconds += trial.seconds * run_replies / trial_replies

    # A judge term takes a call for each reply, and a rank term a call for each group.
    judge_terms = sum(isinstance(term, JudgeTerm) for term in rubric.terms)
    rank_terms = sum(isinstance(term, RankTerm) for term in rubric.terms)
    estimate.judge_calls = round(judge_terms * run_replies + rank_terms * run_groups)

    prompt_length = fmean(len(group.tokenised_task.tokens) for group in trial.groups)
    prompt_tokens = estimate.judge_calls * (prompt_length + _JUDGE_OVERHEAD_TOKENS)
    reply_tokens = (judge_terms + rank_terms) * run_replies * fmean(reply_lengths)
    estimate.judge_tokens = round(prompt_tokens + reply_tokens)

    estimate.groups = len(trial.groups)
    estimate.groups_with_spread = sum(group.has_advantages for group in trial.groups)
