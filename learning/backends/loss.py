"""The loss of GRPO and of supervised training, as pure functions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from learning.backends.protocol import LossSettings, TrainingSample
from learning.hardware import to_device

# It keeps the exponential in the KL penalty from overflowing.
_MAX_LOG_RATIO = 10


def policy_loss(
    logprobs: Tensor, sampled_logprobs: Tensor, advantage: Tensor, ratio_cap: float
) -> Tensor:
    """Return the policy gradient loss, weighted by a capped importance ratio. All are [tokens]."""
    log_ratio = logprobs.detach() - sampled_logprobs
    ratio = log_ratio.exp().clamp(max=ratio_cap)
    return -ratio * advantage * logprobs


def kl_penalty(logprobs: Tensor, anchor_logprobs: Tensor) -> Tensor:
    """Return Schulman's k3 estimate of KL(policy, anchor), never negative. All are [tokens]."""
    log_ratio = torch.clamp(anchor_logprobs - logprobs, max=_MAX_LOG_RATIO)
    return log_ratio.exp() - log_ratio - 1


def total_loss(
    logprobs: Tensor, samples: Sequence[TrainingSample], settings: LossSettings
) -> Tensor:
    """Return the weighted sum over all reply tokens. `logprobs` is [tokens], sample by sample."""
    device = logprobs.device
    lengths = [len(sample.example.reply) for sample in samples]
    advantage = _repeat_for_tokens([sample.advantage for sample in samples], lengths, device)
    weight = _repeat_for_tokens([sample.weight for sample in samples], lengths, device)

    # With no sampler's log-probabilities, the importance ratio is 1.
    sampled = logprobs.detach()
    if samples[0].sampled_logprobs:
        sampled = _concatenate([sample.sampled_logprobs for sample in samples], device)
    losses = policy_loss(logprobs, sampled, advantage, settings.ratio_cap)

    if settings.kl_weight:
        anchor = _concatenate([sample.anchor_logprobs for sample in samples], device)
        losses = losses + settings.kl_weight * kl_penalty(logprobs, anchor)
    return (losses * weight).sum()


def _repeat_for_tokens(values: list[float], lengths: list[int], device: torch.device) -> Tensor:
    """Repeat each sample's value for each of its tokens: [tokens]."""
    repeated = np.repeat(values, lengths)
    return to_device(repeated.astype(np.float32), device)


def _concatenate(values: Sequence[Sequence[float]], device: torch.device) -> Tensor:
    """Join the values that the samples have for their tokens: [tokens]."""
    joined = np.concatenate(values, dtype=np.float32)
    return to_device(joined, device)
