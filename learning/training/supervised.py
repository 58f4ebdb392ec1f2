"""The likelihood of given replies, and the gradient that raises it."""

from collections.abc import Sequence
from typing import Any

import torch

from learning.rollout.decoder import fits_the_tree
from learning.training.budget import Budget
from learning.training.logprobs import Example, micro_batches, reply_logprobs


def accumulate_gradients(
    model: Any, examples: Sequence[Example], *, tokens: int, budget: Budget
) -> float:
    """Return the loss. `tokens` are the whole batch's, of which `examples` may be a share."""
    total = 0.0
    for part, keep in budget.parts(model, examples):
        loss = -reply_logprobs(model, [examples[i] for i in part], keep).sum() / tokens
        torch.autograd.backward(loss)
        total += loss.item()
    return total


@torch.no_grad()
def log_likelihoods(model: Any, examples: Sequence[Example], *, budget: Budget) -> list[float]:
    """Return the log-probability of each example's whole reply."""
    totals = [0.0] * len(examples)
    tokens = budget.sampling_tokens_for([example.prompt for example in examples])
    for part, _ in micro_batches(examples, tokens, fits_the_tree(model.config)):
        logprobs = reply_logprobs(model, [examples[position] for position in part])
        lengths = [len(examples[position].reply) for position in part]
        for position, own in zip(part, logprobs.split(lengths), strict=True):
            totals[position] = float(own.sum())
    return totals
