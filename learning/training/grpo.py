"""One step of GRPO: sample groups, score them, and take one gradient step.

Departures from the paper: centred rewards are scaled by their mean's height, not their standard
deviation; groups with no real spread are skipped; the loss is a mean over the batch's tokens;
each batch is used once, so a capped importance ratio replaces PPO's clipping; and the optional
KL penalty is measured from the policy at GRPO's start.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.conversation import Rollout
from learning.errors import UserError
from learning.rewards.rubric import Grade, Grader
from learning.rollout import lora
from learning.rollout.policy import Policy
from learning.rollout.sampler import Generation, sample
from learning.training.config import TrainingConfig
from learning.training.dataset import Prompted
from learning.training.logprobs import Example, micro_batches, reply_logprobs
from learning.training.loss import advantages, kl_penalty, policy_loss, ranked_rewards

Group = list[tuple[Rollout, Grade]]


@dataclass(frozen=True)
class Lesson:
    example: Example
    rollout: Rollout
    advantage: float


@dataclass
class StepReport:
    reward: float | None = None
    groups: int = 0
    skipped_groups: int = 0
    errors: int = 0
    last_error: str = ""
    terms: dict[str, float] = field(default_factory=dict)


def sample_groups(
    policy: Policy, grader: Grader, batch: Sequence[Prompted], generations: Sequence[Generation]
) -> list[Group]:
    sample(policy.model, policy.chat.stop_tokens, generations)
    answers = [
        (item.task, policy.chat.text(rollout.tokens))
        for item, generation in zip(batch, generations, strict=True)
        for rollout in generation.rollouts
    ]
    grades = iter(grader.grade(answers))
    return [[(rollout, next(grades)) for rollout in group.rollouts] for group in generations]


def lessons_from(item: Prompted, group: Group, config: TrainingConfig) -> list[Lesson]:
    # A rollout whose scoring failed leaves its group before the rewards are centred.
    scored = [(rollout, grade) for rollout, grade in group if grade.reward is not None]
    rewards = ranked_rewards(
        np.array([grade.reward for _, grade in scored], dtype=float),
        np.array([rollout.finished for rollout, _ in scored], dtype=bool),
        np.array([grade.vetoed for _, grade in scored], dtype=bool),
    )
    counts = np.array([rollout.count for rollout, _ in scored], dtype=float)
    # One veto is enough for the gate to reject, so even a rare one is trained against.
    vetoes = any(grade.vetoed for _, grade in scored)
    values = advantages(
        rewards, counts, scaling=config.scaling, min_spread=config.min_spread, urgent=vetoes
    )
    if values is None:
        return []
    return [
        Lesson(Example(item.tokens, rollout.tokens), rollout, float(advantage))
        for (rollout, _), advantage in zip(scored, values, strict=True)
    ]


def accumulate_gradients(
    model: Any, lessons: Sequence[Lesson], config: TrainingConfig, anchor: dict[str, Tensor] | None
) -> None:
    examples = [lesson.example for lesson in lessons]
    total = sum(lesson.rollout.count * len(lesson.rollout.tokens) for lesson in lessons)
    for part in micro_batches(examples, config.token_budget):
        chosen = [examples[i] for i in part]
        per_token = [
            (logprob, lessons[i].advantage, lessons[i].rollout.count)
            for i in part
            for logprob in lessons[i].rollout.logprobs
        ]
        sampled, advantage, count = torch.tensor(per_token, device=model.device).T
        anchored = None if anchor is None else _logprobs_under(anchor, model, chosen)
        logprobs = reply_logprobs(model, chosen)
        loss = policy_loss(logprobs, sampled, advantage, config.ratio_cap)
        if anchored is not None:
            loss = loss + config.kl_weight * kl_penalty(logprobs, anchored)
        torch.autograd.backward((loss * count).sum() / total)


@torch.no_grad()
def _logprobs_under(weights: dict[str, Tensor], model: Any, examples: list[Example]) -> Tensor:
    current = lora.snapshot(model)
    lora.restore(model, weights)
    logprobs = reply_logprobs(model, examples)
    lora.restore(model, current)
    return logprobs


def summarise(groups: Sequence[Group], skipped: int) -> StepReport:
    graded = [(rollout.count, grade) for group in groups for rollout, grade in group]
    report = StepReport(groups=len(groups), skipped_groups=skipped)
    report.reward = _mean([(count, grade.reward) for count, grade in graded])
    for count, grade in graded:
        if grade.errors:
            report.errors, report.last_error = report.errors + count, grade.errors[0]
    if report.reward is None and report.errors:
        raise UserError(f"No rollout of a step could be scored. {report.last_error}")
    for name in graded[0][1].scores:
        mean = _mean([(count, grade.scores[name].value) for count, grade in graded])
        if mean is not None:
            report.terms[name] = mean
    return report


def _mean(counted: list[tuple[int, float | None]]) -> float | None:
    known = [(count, value) for count, value in counted if value is not None]
    return sum(c * v for c, v in known) / sum(c for c, _ in known) if known else None
