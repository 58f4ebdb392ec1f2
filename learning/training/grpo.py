"""GRPO's update: the advantages within each group, and the gradient that follows from them.

`loop.py` says how this departs from the paper.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from learning.backends.protocol import Backend, LossSettings, TokenisedExample, TrainingSample
from learning.models import lora
from learning.training.advantages import advantages, best_only_advantages, ranked_rewards
from learning.training.config import TrainingConfig
from learning.training.groups import Group, ScoredRollout


def set_advantages(group: Group, config: TrainingConfig) -> None:
    """Give each rollout its advantage. Those of a group with no spread are left as None."""
    # A rollout whose scoring failed leaves its group before the rewards are centred.
    rollouts = [rollout for rollout in group.rollouts if rollout.grade.reward is not None]

    rewards = np.array([rollout.grade.reward for rollout in rollouts], dtype=float)
    counts = np.array([rollout.count for rollout in rollouts], dtype=float)
    vetoed = np.array([rollout.grade.vetoed for rollout in rollouts], dtype=bool)
    complete = np.array([is_complete(rollout, config) for rollout in rollouts], dtype=bool)

    rewards = ranked_rewards(rewards, complete, vetoed)
    # One veto is enough for the gate to reject, so even a rare one is trained against.
    has_veto = bool(vetoed.any())

    if config.advantage == "best" and not has_veto:
        group_advantages = best_only_advantages(rewards, counts, min_spread=config.min_spread)
    else:
        group_advantages = advantages(
            rewards,
            counts,
            scaling=config.scaling,
            min_spread=config.min_spread,
            keep_rare_differences=has_veto,
        )
    if group_advantages is None:
        return
    for rollout, advantage in zip(rollouts, group_advantages, strict=True):
        rollout.advantage = float(advantage)


def is_complete(rollout: ScoredRollout, config: TrainingConfig) -> bool:
    """Say whether a rollout is spared demotion: it was not cut off, and follows its schema."""
    if rollout.breaks_schema:
        return False
    return rollout.finished or not config.demote_cut_off


def training_samples(
    groups: Sequence[Group], *, with_zero_advantage: bool = True
) -> list[TrainingSample]:
    """Return a sample for each turn that has an advantage, weighted for a mean over all tokens."""
    turns = []
    total_tokens = 0
    for group in groups:
        for rollout in group.rollouts:
            if rollout.advantage is None:
                continue
            for turn in rollout.turns:
                total_tokens += rollout.count * len(turn.rollout.tokens)
                if rollout.advantage or with_zero_advantage:
                    turns.append((turn, rollout.advantage, rollout.count))

    return [
        TrainingSample(
            TokenisedExample(turn.prompt, turn.rollout.tokens, turn.constraint),
            weight=count / total_tokens,
            advantage=advantage,
            sampled_logprobs=turn.rollout.logprobs,
        )
        for turn, advantage, count in turns
    ]


def compute_gradients(
    backend: Backend, groups: Sequence[Group], config: TrainingConfig, anchor: lora.Weights
) -> bool:
    """Set the adapter's gradients, and return False if no rollout has an advantage.

    The KL penalty, if there is one, is measured from the policy with the weights `anchor`.
    """
    # A rollout with an advantage of 0 has no gradient, except that of the KL penalty.
    samples = training_samples(groups, with_zero_advantage=config.kl_weight > 0)
    if not samples:
        return False

    if config.kl_weight:
        samples = _with_anchor_logprobs(samples, backend, anchor)
    settings = LossSettings(ratio_cap=config.ratio_cap, kl_weight=config.kl_weight)
    backend.compute_gradients(samples, settings)
    return True


def _with_anchor_logprobs(
    samples: Sequence[TrainingSample], backend: Backend, anchor: lora.Weights
) -> list[TrainingSample]:
    examples = [sample.example for sample in samples]
    with lora.weights_set_to(backend.model, anchor):
        anchor_logprobs = backend.logprobs(examples)
    return [
        replace(sample, anchor_logprobs=logprobs.tolist())
        for sample, logprobs in zip(samples, anchor_logprobs, strict=True)
    ]
