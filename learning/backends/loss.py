"""The loss of GRPO and of supervised training, as pure functions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from learning.backends.protocol import LossSettings, TrainingSample
from learning.hardware import to_device


def policy_loss(
    logprobs: Tensor, sampled_logprobs: Tensor, advantage: Tensor, ratio_cap: float
) -> Tensor:
    """The policy gradient, weighted by a capped importance ratio. All are [tokens]."""
    ratio = (logprobs.detach() - sampled_logprobs).exp().clamp(max=ratio_cap)
    return -ratio * advantage * logprobs


def kl_penalty(logprobs: Tensor, anchor_logprobs: Tensor) -> Tensor:
    """Schulman's k3 estimate of KL(policy, anchor), never negative. All are [tokens]."""
    gap = torch.clamp(anchor_logprobs - logprobs, max=10)
    return gap.exp() - gap - 1


def total_loss(
    logprobs: Tensor, samples: Sequence[TrainingSample], settings: LossSettings
) -> Tensor:
    """Return the weighted sum over all reply tokens. `logprobs` is [tokens], sample by sample."""
    lengths = [len(sample.example.reply) for sample in samples]

    def column(values: Sequence[Sequence[float]]) -> Tensor:
        return to_device(np.concatenate(values, dtype=np.float32), logprobs.device)

    advantage = column([np.repeat([sample.advantage for sample in samples], lengths).tolist()])
    weight = column([np.repeat([sample.weight for sample in samples], lengths).tolist()])
    sampled = logprobs.detach()
    if samples[0].sampled_logprobs:
        sampled = column([sample.sampled_logprobs for sample in samples])
    losses = policy_loss(logprobs, sampled, advantage, settings.ratio_cap)
    if settings.kl_weight:
        anchor = column([sample.anchor_logprobs for sample in samples])
        losses = losses + settings.kl_weight * kl_penalty(logprobs, anchor)
    return (losses * weight).sum()
