"""Supervised training on corrections, outputs flagged good, and a teacher's replies."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from learning.training.budget import Budget
from learning.training.config import TrainingConfig
from learning.training.logprobs import Example, reply_logprobs

_FEWEST_STEPS = 32


def default_epochs(examples: int, batch: int) -> int:
    """Two, or more where a few examples would give too few steps to learn from."""
    return int(np.clip(math.ceil(_FEWEST_STEPS * batch / examples), 2, 16))


def batches_of(
    families: Sequence[Sequence[Example]], config: TrainingConfig
) -> list[list[Example]]:
    """A family is one conversation's turns. They stay together, since they share most tokens."""
    rng, batches = np.random.default_rng(config.seed), []
    per_epoch = math.ceil(sum(map(len, families)) / config.warm_start_batch)
    for _ in range(config.warm_start_epochs or 0):
        examples = [it for position in rng.permutation(len(families)) for it in families[position]]
        parts = np.array_split(np.arange(len(examples)), per_epoch)
        batches += [[examples[position] for position in part] for part in parts]
    return batches


def accumulate_gradients(
    model: Any, examples: Sequence[Example], *, tokens: int, budget: Budget
) -> float:
    """Gives the loss. `tokens` are the whole batch's, of which `examples` may be a share."""
    total = 0.0
    for part, keep in budget.parts(model, examples):
        loss = -reply_logprobs(model, [examples[i] for i in part], keep).sum() / tokens
        torch.autograd.backward(loss)
        total += loss.item()
    return total
