"""Draws the next tokens from logits, under each request's filters."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from learning.errors import UserError
from learning.hardware import to_device
from learning.sampling.generation import Branch
from learning.sampling.masks import apply_masks

_TOKENS_A_BIN = 256


def draw(branches: Sequence[Branch], logits: Tensor) -> list[tuple[int, int, float, int]]:
    """Return each branch's position, a token, its log-probability, and how many samples drew it.

    It works on the logits' device, [branches, vocabulary], and waits for it only at the end.
    """
    if any(branch.generation.constraint for branch in branches):
        states = [branch.state for branch in branches]
        logits = apply_masks(logits, [state.allowed() if state else None for state in states])
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    weights = logprobs.exp()
    _apply_filters(branches, logits, weights)

    positions = np.repeat(np.arange(len(branches)), [branch.count for branch in branches])
    numbers = [branch.generation.rng.random((2, branch.count)) for branch in branches]
    rows = to_device(positions, logits.device)
    uniform = to_device(np.concatenate(numbers, axis=1), logits.device)
    # A bin and then a token in it, since a running sum of the whole vocabulary is slow.
    if spare := -weights.shape[1] % _TOKENS_A_BIN:
        weights = torch.nn.functional.pad(weights, (0, spare))
    bins = weights.unflatten(1, (-1, _TOKENS_A_BIN))
    chosen = _pick(bins.sum(-1)[rows], uniform[0])
    tokens = chosen * _TOKENS_A_BIN + _pick(bins[rows, chosen], uniform[1])
    tokens = tokens.clamp_(max=logprobs.shape[1] - 1)
    picked = logprobs[rows, tokens].cpu()
    if picked.isnan().any():
        raise UserError("The model's output is not a number: lower the learning rate.")
    drawn = zip(positions.tolist(), tokens.tolist(), picked.tolist(), strict=True)
    return sorted((*found, count) for found, count in Counter(drawn).items())


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    edges = weights.cumsum(1, dtype=torch.float64)
    found = torch.searchsorted(edges, uniform[:, None] * edges[:, -1:], right=True)[:, 0]
    # Weights that are not numbers give a position past the end, which would crash a GPU.
    return found.clamp_(max=weights.shape[1] - 1)


def _apply_filters(branches: Sequence[Branch], logits: Tensor, weights: Tensor) -> None:
    """Overwrite the weights of the rows whose requests have filters. Equal filters go together."""
    rows_of = defaultdict[tuple[float, float, int, float], list[int]](list)
    for row, branch in enumerate(branches):
        asked = branch.generation
        if asked.is_filtered:
            rows_of[asked.temperature, asked.min_p, asked.top_k, asked.top_p].append(row)
    for filters, rows in rows_of.items():
        index = to_device(rows, logits.device)
        own = logits[index].float()
        for position, row in enumerate(rows):
            if branches[row].generation.has_penalties:
                _penalise(branches[row], own[position])
        weights[index] = _filtered(own, *filters)


def _filtered(logits: Tensor, temperature: float, min_p: float, top_k: int, top_p: float) -> Tensor:
    """Return the weights to draw by, after the filters in the order that vLLM has."""
    highest, likeliest = logits.max(1, keepdim=True)
    if temperature < 1e-5:
        return torch.zeros_like(logits).scatter_(1, likeliest, 1)
    # The likeliest token weighs 1, which min_p is relative to.
    weights = ((logits - highest) / temperature).exp()
    if min_p > 0:
        weights.masked_fill_(weights < min_p, 0)
    if top_p < 1 or top_k > 0:
        ranked, order = weights.sort(descending=True)
        if top_k > 0:
            ranked[:, top_k:] = 0
        before = (ranked.cumsum(1) - ranked) / ranked.sum(1, keepdim=True)
        weights.scatter_(1, order, ranked * (before < top_p))
    return weights


def _penalise(branch: Branch, logits: Tensor) -> None:
    """Apply the three penalties in place. Only that for repetition counts the prompt's tokens."""
    asked = branch.generation
    if asked.repetition_penalty != 1:
        seen = list({*asked.prompt, *branch.tokens})
        repeated = logits[seen]
        penalty = asked.repetition_penalty
        penalised = torch.where(repeated > 0, repeated / penalty, repeated * penalty)
        # An extreme penalty must not make a logit infinite, nor bring back a masked token.
        logits[seen] = torch.where(repeated.isinf(), repeated, penalised.nan_to_num())
    counts = Counter(branch.tokens)
    frequencies = logits.new_tensor(list(counts.values()))
    logits[list(counts)] -= asked.presence_penalty + asked.frequency_penalty * frequencies
