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
    """One GRPO step on a few tasks, and the time that it took."""

    groups: list[Group]
    seconds: float

    @property
    def reply_lengths(self) -> list[int]:
        """Return the tokens of each distinct reply. With no reply, it counts one of length 0."""
        lengths = [len(rollout.tokens) for rollout in all_rollouts(self.groups)]
        return lengths or [0]

    @property
    def mean_prompt_length(self) -> float:
        return fmean(len(group.tokenised_task.tokens) for group in self.groups)


@dataclass(frozen=True)
class _RunSize:
    """How much a whole run samples."""

    groups: int
    replies: float
    """The distinct replies of training and of validation."""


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
    batch = trainer.plan.examples[-batch_size:]
    examples = trainer.plan.tokeniser.examples(batch)
    optimiser = Optimiser(trainer.model, rate=0)

    started = time.perf_counter()
    supervised.compute_gradients(trainer.backend, examples)
    optimiser.update(share_of_rate=1)
    return time.perf_counter() - started


def _try_grpo_step(trainer: Trainer) -> _TrialStep:
    plan = trainer.plan
    rng = np.random.default_rng(0)
    positions = rng.permutation(len(plan.tasks))[:_TRIAL_TASKS]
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
    trial = _try_grpo_step(trainer)
    size = _size_of_run(trainer, trial)

    seconds_per_reply = trial.seconds / len(trial.reply_lengths)
    estimate.seconds += seconds_per_reply * size.replies
    estimate.groups = len(trial.groups)
    estimate.groups_with_spread = sum(group.has_advantages for group in trial.groups)

    # A judge term takes a call for each reply, and a rank term a call for each group.
    judge_terms = _count_terms(rubric, JudgeTerm)
    rank_terms = _count_terms(rubric, RankTerm)
    calls = judge_terms * size.replies + rank_terms * size.groups
    estimate.judge_calls = round(calls)

    # Each call reads its task's prompt, and each of those terms reads every reply once.
    tokens_per_call = trial.mean_prompt_length + _JUDGE_OVERHEAD_TOKENS
    replies_read = (judge_terms + rank_terms) * size.replies
    prompt_tokens = estimate.judge_calls * tokens_per_call
    reply_tokens = replies_read * fmean(trial.reply_lengths)
    estimate.judge_tokens = round(prompt_tokens + reply_tokens)


def _size_of_run(trainer: Trainer, trial: _TrialStep) -> _RunSize:
    plan = trainer.plan
    config = trainer.config
    steps = config.steps or 0

    groups_per_step = min(config.tasks_per_step, len(plan.tasks))
    groups = steps * groups_per_step
    replies_per_group = len(trial.reply_lengths) / len(trial.groups)

    # There is one more validation before the first step.
    validations = 1 + math.ceil(steps / config.validate_every)
    validation_replies = validations * len(plan.validation_tasks)
    return _RunSize(groups, replies=groups * replies_per_group + validation_replies)


def _count_terms(rubric: Rubric, kind: type) -> int:
    return sum(isinstance(term, kind) for term in rubric.terms)
