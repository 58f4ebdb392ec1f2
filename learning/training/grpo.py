"""GRPO's update: advantages within each group, and their gradient.

Departures from the paper: centred rewards are scaled by their mean's height, not their standard
deviation; groups with no real spread are skipped; the loss is a mean over the batch's tokens;
each batch is used once, so a capped importance ratio replaces PPO's clipping; and the optional
KL penalty is measured from the policy at GRPO's start.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from learning.backends.protocol import Backend, LossSettings, TokenisedExample, TrainingSample
from learning.models import lora
from learning.training.advantages import advantages, ranked_rewards
from learning.training.config import TrainingConfig
from learning.training.groups import Group


def set_advantages(group: Group, config: TrainingConfig) -> None:
    # A rollout whose scoring failed leaves its group before the rewards are centred.
    scored = [member for member in group.rollouts if member.grade.reward is not None]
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


def training_samples(groups: Sequence[Group]) -> list[TrainingSample]:
    """Return a sample for each turn that has an advantage, weighted for a mean over all tokens."""
    turns = [
        (turn, member.advantage, member.rollout.count)
        for group in groups
        for member in group.rollouts
        if member.advantage is not None
        for turn in member.turns
    ]
    tokens = sum(count * len(turn.rollout.tokens) for turn, _, count in turns)
    return [
        TrainingSample(
            TokenisedExample(turn.prompt, turn.rollout.tokens, turn.constraint),
            weight=count / tokens,
            advantage=advantage,
            sampled_logprobs=turn.rollout.logprobs,
        )
        for turn, advantage, count in turns
    ]


def compute_gradients(
    backend: Backend, groups: Sequence[Group], config: TrainingConfig, anchor: lora.Weights
) -> bool:
    """Say whether the groups had anything to teach. The KL penalty is measured from `anchor`."""
    samples = training_samples(groups)
    if not samples:
        return False
    if config.kl_weight:
        with lora.weights_set_to(backend.model, anchor):
            anchored = backend.logprobs([sample.example for sample in samples])
        samples = [
            replace(sample, anchor_logprobs=logprobs.tolist())
            for sample, logprobs in zip(samples, anchored, strict=True)
        ]
    backend.compute_gradients(samples, LossSettings(config.ratio_cap, config.kl_weight))
    return True
