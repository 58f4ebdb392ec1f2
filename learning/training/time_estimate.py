"""Times a small part of each stage, to say what a run would take."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from statistics import median_low
from typing import TypeVar

import numpy as np

from learning.models import lora
from learning.rewards.group_judging import AUDITED_GROUPS
from learning.rewards.terms import JudgeTerm, RankTerm, Rubric
from learning.training import grpo, supervised
from learning.training.groups import Group, TokenisedTask, all_rollouts
from learning.training.judge_estimate import JudgeCost, cost_per_group
from learning.training.optimiser import Optimiser
from learning.training.rate_search import TRIAL_EXAMPLES, TRIAL_STEPS, USUAL_TRIALS
from learning.training.records import TimeEstimate
from learning.training.run import Trainer
from learning.training.scoring import ParsedRollout, UnscoredGroup
from learning.training.task_usage import trains_on_term
from learning.training.validation import reference_grader
from learning.training.warm_start import as_task
from learning.training.warm_start_schedule import WarmStartSchedule
from learning.types import SftExample, Task

_TRIAL_TASKS = 8
_TRIAL_TASKS_WITH_CHOICES = 32
_FEW_REPLIES = 8
_TRIAL_REPLIES = 16
_PRICED_TASKS = 64
_WARM_STEPS = 24
_MIN_WARM_STEPS = 6
_MAX_WARM_SECONDS = 20
_RATE_WARMUP_STEPS = 4

_T = TypeVar("_T")


@dataclass(frozen=True)
class _TrialStep:
    """One GRPO step on a few tasks, and the time that it took."""

    groups: list[Group]
    seconds: float

    def groups_for(self, tasks: list[Task], *, one_reply: bool = False) -> list[UnscoredGroup]:
        """Give a sample of these tasks the trial's replies, which stand in for their own.

        The trial's few prompts say little of the others' lengths and labels.
        """
        sampled = [group for group in self.groups if group.rollouts]
        positions = np.random.default_rng(0).permutation(len(tasks))[:_PRICED_TASKS]

        groups = []
        for position, group in zip(positions, cycle(sampled)):
            rollouts = [
                ParsedRollout(scored.rollout, scored.reply, scored.trajectory)
                for scored in group.rollouts
            ]
            if one_reply:
                first = rollouts[0]
                rollouts = [replace(first, rollout=replace(first.rollout, count=1))]
            groups.append(UnscoredGroup(TokenisedTask(tasks[position], tokens=()), rollouts))
        return groups


@dataclass(frozen=True)
class _RunSize:
    """How much a whole run samples."""

    groups: int
    audited_groups: int
    validations: int
    validation_replies: int
    checked_groups: int
    """The groups on which the learned term is measured."""


def estimate_time(trainer: Trainer, rubric: Rubric) -> TimeEstimate:
    """Estimate the run's time and its use of the judge.

    This trains the trainer's model a little, so the trainer must not be run afterwards.
    """
    estimate = TimeEstimate(
        seconds=0, judge_calls=0, judge_tokens=0, groups=0, groups_with_spread=0
    )
    if trainer.plan.examples:
        estimate.seconds += _time_warm_start(trainer)
    if trainer.plan.tasks:
        _add_grpo(estimate, trainer, rubric)
    return estimate


def _time_for_all(items: Sequence[_T], work: Callable[[Sequence[_T]], object]) -> float:
    """Time the work on a few of the items, and scale that up to all of them."""
    few = items[:_TRIAL_REPLIES]
    if not few:
        return 0.0
    started = time.perf_counter()
    work(few)
    return (time.perf_counter() - started) * len(items) / len(few)


def _time_warm_start(trainer: Trainer) -> float:
    """Return the time of the warm start, with its validations and its search for a rate."""
    plan = trainer.plan
    schedule = WarmStartSchedule.of(plan)
    step_seconds = _begin_warm_start(trainer, schedule)
    seconds = schedule.usual_steps * step_seconds
    if not schedule.usual_validations:
        return seconds

    def measure_loss(examples: Sequence[SftExample]) -> None:
        supervised.mean_loss(trainer.backend, plan.tokeniser.examples(examples))

    def sample_replies(examples: Sequence[SftExample]) -> None:
        trainer.validator.agreement(plan.tokeniser.tasks(map(as_task, examples)))

    examples = plan.validation_examples
    loss_seconds = _time_for_all(examples, measure_loss)
    sampling_seconds = _time_for_all(examples, sample_replies)
    seconds += schedule.usual_validations * (loss_seconds + sampling_seconds)

    if schedule.searches_rate:
        share_of_examples = min(1, TRIAL_EXAMPLES / len(examples))
        seconds += USUAL_TRIALS * (TRIAL_STEPS * step_seconds + share_of_examples * loss_seconds)
    return seconds


def _begin_warm_start(trainer: Trainer, schedule: WarmStartSchedule) -> float:
    """Take the warm start's first steps, and return the usual time of one.

    They teach the replies' form. Without them, each later trial would time long and varied replies
    that the run never samples.
    """
    optimiser = Optimiser(trainer.model, trainer.config.warm_start_rate or 0)
    batches = trainer.warm_start().batches(schedule.steps_per_epoch)

    step_seconds: list[float] = []
    for step, batch in enumerate(islice(batches, min(_WARM_STEPS, schedule.usual_steps)), 1):
        started = time.perf_counter()
        supervised.compute_gradients(trainer.backend, trainer.plan.tokeniser.examples(batch))
        optimiser.update(share_of_rate=min(1, step / _RATE_WARMUP_STEPS))
        step_seconds.append(time.perf_counter() - started)
        if step >= _MIN_WARM_STEPS and sum(step_seconds) > _MAX_WARM_SECONDS:
            break
    # The first step may include compiling.
    return median_low(step_seconds)


def _try_grpo_step(
    trainer: Trainer, rubric: Rubric, task_count: int, group_size: int | None
) -> _TrialStep:
    plan = trainer.plan
    rng = np.random.default_rng(0)
    positions = rng.permutation(len(plan.tasks))[:task_count]
    tasks = plan.tokeniser.tasks(plan.tasks[position] for position in positions)

    judge = trainer.collector.grader.judge
    if judge and judge.similar_tasks and trains_on_term(rubric, JudgeTerm, RankTerm):
        # The first search builds the index, which a run does once and not at each step.
        judge.similar_tasks.precedents_for(plan.tasks[:1])

    config = trainer.config.model_copy(update={"group_size": group_size})
    collector = replace(trainer.collector, config=config)

    started = time.perf_counter()
    groups = collector.collect(tasks, trainer.sampler, step=1).groups
    for group in groups:
        grpo.set_advantages(group, trainer.config)
    anchor = lora.snapshot(trainer.model)
    grpo.compute_gradients(trainer.backend, groups, trainer.config, anchor)
    return _TrialStep(groups, seconds=time.perf_counter() - started)


def _seconds_per_group(trainer: Trainer, rubric: Rubric, trial: _TrialStep) -> float:
    """Return the time that one group will take, once the whole warm start has run.

    Where the examples choose among a few replies, so will the policy, and a large group then has
    only a few distinct ones. A policy that is not yet so sure is timed on small groups instead.
    """
    config = trainer.config
    replies = [example.reply.text for example in trainer.plan.examples]
    are_choices = 0 < 2 * len(set(replies)) <= len(replies)
    if are_choices and (config.group_size or 0) > _FEW_REPLIES:
        is_sure = len(all_rollouts(trial.groups)) <= _FEW_REPLIES * len(trial.groups)
        group_size = config.group_size if is_sure else _FEW_REPLIES
        # Such groups are cheap beside their shared system prompt, so more of them are timed.
        task_count = min(config.tasks_per_step, _TRIAL_TASKS_WITH_CHOICES)
        trial = _try_grpo_step(trainer, rubric, task_count, group_size)
    return trial.seconds / len(trial.groups)


def _add_grpo(estimate: TimeEstimate, trainer: Trainer, rubric: Rubric) -> None:
    """Scale a trial step and a trial validation up to the whole run."""

    def validate(tasks: Sequence[Task]) -> None:
        trainer.validator.mean_reward(trainer.plan.tokeniser.tasks(tasks))

    trial = _try_grpo_step(trainer, rubric, _TRIAL_TASKS, trainer.config.group_size)
    size = _size_of_run(trainer)

    group_seconds = _seconds_per_group(trainer, rubric, trial)
    estimate.seconds += group_seconds * (size.groups + size.checked_groups)
    estimate.seconds += size.validations * _time_for_all(trainer.plan.validation_tasks, validate)
    estimate.groups = len(trial.groups)
    estimate.groups_with_spread = sum(group.has_advantages for group in trial.groups)

    cost = _judge_cost(trainer, rubric, trial, size)
    estimate.judge_calls = round(cost.calls)
    estimate.judge_tokens = round(cost.tokens)


def _judge_cost(trainer: Trainer, rubric: Rubric, trial: _TrialStep, size: _RunSize) -> JudgeCost:
    """Return what the whole run takes of the judge. The policy's tokenizer counts the tokens."""
    grader = trainer.collector.grader
    audit_terms = [
        term
        for term in rubric.terms
        if term.role == "audit" and isinstance(term, JudgeTerm | RankTerm)
    ]
    other_terms = [term for term in rubric.terms if term not in audit_terms]

    def count_tokens(text: str) -> int:
        return len(trainer.policy.chat.encode(text))

    groups = trial.groups_for(trainer.plan.tasks)
    single_replies = trial.groups_for(trainer.plan.validation_tasks, one_reply=True)
    training = cost_per_group(grader, other_terms, groups, count_tokens)
    audit = cost_per_group(grader, audit_terms, groups[:AUDITED_GROUPS], count_tokens)
    if trainer.validates_by_comparison:
        # A pair takes one call, as a group does, and at most as many tokens.
        validation = training
    else:
        validation_grader = trainer.validator.grader_of_single_replies()
        terms = [term for term in validation_grader.rubric.terms if term not in audit_terms]
        validation = cost_per_group(validation_grader, terms, single_replies, count_tokens)

    check_grader = reference_grader(grader)
    checked_groups = trial.groups_for(
        [tokenised.task for tokenised in trainer.tasks_for_learned_term()]
    )
    check = cost_per_group(check_grader, check_grader.rubric.terms, checked_groups, count_tokens)
    return (
        training * size.groups
        + audit * size.audited_groups
        + validation * size.validation_replies
        + check * size.checked_groups
    )


def _size_of_run(trainer: Trainer) -> _RunSize:
    plan = trainer.plan
    config = trainer.config
    steps = config.steps or 0

    groups_per_step = min(config.tasks_per_step, len(plan.tasks))
    groups = steps * groups_per_step

    # There is one more validation before the first step.
    validations = 1 + math.ceil(steps / config.validate_every)
    validation_replies = validations * len(plan.validation_tasks)
    checked_groups = len(trainer.tasks_for_learned_term())
    return _RunSize(
        groups=groups,
        audited_groups=steps * min(groups_per_step, AUDITED_GROUPS),
        validations=validations,
        validation_replies=validation_replies,
        checked_groups=checked_groups,
    )
