"""GRPO's update: advantages within each group, and their gradient.

Departures from the paper: centred rewards are scaled by their mean's height, not their standard
deviation; groups with no real spread are skipped; the loss is a mean over the batch's tokens;
each batch is used once, so a capped importance ratio replaces PPO's clipping; and the optional
KL penalty is measured from the policy at GRPO's start.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.models import lora
from learning.rollout.tree_pass import TreePass
from learning.training.budget import Budget
from learning.training.config import TrainingConfig
from learning.training.groups import Group
from learning.training.logprobs import Example, reply_logprobs
from learning.training.loss import advantages, kl_penalty, policy_loss, ranked_rewards
from learning.types import Rollout


@dataclass(frozen=True)
class Lesson:
    example: Example
    rollout: Rollout
    advantage: float


def set_advantages(group: Group, config: TrainingConfig) -> None:
    # A rollout whose scoring failed leaves its group before the rewards are centred.
    scored = [member for member in group.members if member.grade.reward is not None]
    vetoed = np.array([it.grade.vetoed for it in scored], dtype=bool)
    whole = [
        (member.rollout.finished or not config.demote_cut_off) and not member.breaks_schema
        for member in scored
    ]
    rewards = ranked_rewards(
        np.array([it.grade.reward for it in scored], dtype=float),
        np.array(whole, dtype=bool),
        vetoed,
    )
    counts = np.array([it.rollout.count for it in scored], dtype=float)
    # One veto is enough for the gate to reject, so even a rare one is trained against.
    values = advantages(
        rewards,
        counts,
        scaling=config.scaling,
        min_spread=config.min_spread,
        urgent=bool(vetoed.any()),
    )
    for member, advantage in zip(scored, () if values is None else values, strict=False):
        member.advantage = float(advantage)


def lessons_in(groups: Sequence[Group]) -> list[Lesson]:
    return [
        Lesson(
            Example(turn.prompt, turn.rollout.tokens, turn.constraint),
            replace(turn.rollout, count=member.rollout.count),
            member.advantage,
        )
        for group in groups
        for member in group.members
        if member.advantage is not None
        for turn in member.turns
    ]


def accumulate_gradients(
    model: Any,
    lessons: Sequence[Lesson],
    *,
    tokens: int,
    config: TrainingConfig,
    budget: Budget,
    anchor: dict[str, Tensor] | None,
    sampled: TreePass | None = None,
) -> None:
    """`tokens` are the whole batch's, of which `lessons` may be one rank's share."""
    examples = [lesson.example for lesson in lessons]
    for part, keep in budget.parts(model, examples, whole=sampled is not None):
        chosen = [examples[i] for i in part]
        per_token = [
            (logprob, lessons[i].advantage, lessons[i].rollout.count)
            for i in part
            for logprob in lessons[i].rollout.logprobs
        ]
        sampler_logprobs, advantage, count = torch.tensor(per_token, device=model.device).T
        anchored = None if anchor is None else logprobs_under(anchor, model, chosen)
        logprobs = reply_logprobs(model, chosen, keep, sampled)
        loss = policy_loss(logprobs, sampler_logprobs, advantage, config.ratio_cap)
        if anchored is not None:
            loss = loss + config.kl_weight * kl_penalty(logprobs, anchored)
        torch.autograd.backward((loss * count).sum() / tokens)


@torch.no_grad()
def logprobs_under(weights: dict[str, Tensor], model: Any, examples: Sequence[Example]) -> Tensor:
    with lora.weights_set_to(model, weights):
        return reply_logprobs(model, examples)
