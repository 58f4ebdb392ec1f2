"""Supervised training on corrections and outputs flagged good."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from learning.training.config import TrainingConfig
from learning.training.logprobs import Example, micro_batches, reply_logprobs
from learning.training.optimiser import Optimiser

_FEWEST_STEPS = 32


def default_epochs(examples: int, batch: int) -> int:
    """Two, or more where a few examples would give too few steps to learn from."""
    return int(np.clip(math.ceil(_FEWEST_STEPS * batch / examples), 2, 16))


def warm_start(
    model: Any, examples: Sequence[Example], config: TrainingConfig, rate: float
) -> Iterator[tuple[int, int, float]]:
    """Train, yielding each step's number, the number of steps, and the loss."""
    rng = np.random.default_rng(config.seed)
    epochs, per_epoch = (
        config.warm_start_epochs or 0,
        math.ceil(len(examples) / config.warm_start_batch),
    )
    optimiser = Optimiser(model, rate, epochs * per_epoch)
    for epoch in range(epochs):
        batches = np.array_split(rng.permutation(len(examples)), per_epoch)
        for step, positions in enumerate(batches, epoch * per_epoch + 1):
            batch = [examples[position] for position in positions]
            tokens = sum(len(example.reply) for example in batch)
            total = 0.0
            for part in micro_batches(batch, config.token_budget):
                loss = -reply_logprobs(model, [batch[i] for i in part]).sum() / tokens
                loss.backward()
                total += loss.item()
            optimiser.update(step)
            yield step, epochs * per_epoch, total
