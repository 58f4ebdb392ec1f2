"""Draws the next tokens from logits, under each request's filters."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from learning.errors import UserError
from learning.hardware import to_device
from learning.sampling.generation import Branch
from learning.sampling.masks import apply_masks

_TOKENS_PER_BIN = 256
# As in vLLM, a lower temperature means greedy decoding.
_MIN_TEMPERATURE = 1e-5


class Draw(NamedTuple):
    """A token that some of a branch's samples drew."""

    row: int
    """The branch's position."""
    token: int
    logprob: float
    samples: int


class _Filters(NamedTuple):
    temperature: float
    min_p: float
    top_k: int
    top_p: float


def draw_tokens(branches: Sequence[Branch], logits: Tensor) -> list[Draw]:
    """Draw a token for each sample of each branch, and return the distinct draws in order.

    It works on the logits' device, [branches, vocabulary], and waits for it only at the end.
    """
    if any(branch.generation.constraint for branch in branches):
        states = [branch.state for branch in branches]
        masks = [state.allowed() if state else None for state in states]
        logits = apply_masks(logits, masks)
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    weights = logprobs.exp()
    _apply_filters(branches, logits, weights)

    # Each sample has its branch's row, and two random numbers: [samples] and [2, samples].
    counts = [branch.count for branch in branches]
    sample_rows = np.repeat(np.arange(len(branches)), counts)
    random_numbers = [branch.generation.rng.random((2, branch.count)) for branch in branches]
    rows = to_device(sample_rows, logits.device)
    uniform = to_device(np.concatenate(random_numbers, axis=1), logits.device)

    # A bin is drawn and then a token in it, since a running sum of the whole vocabulary is slow.
    vocabulary = logits.shape[1]
    padding = -vocabulary % _TOKENS_PER_BIN
    if padding:
        weights = torch.nn.functional.pad(weights, (0, padding))
    bins = weights.unflatten(1, (-1, _TOKENS_PER_BIN))
    chosen_bins = _pick(bins.sum(-1)[rows], uniform[0])
    tokens = chosen_bins * _TOKENS_PER_BIN + _pick(bins[rows, chosen_bins], uniform[1])
    tokens.clamp_(max=vocabulary - 1)

    token_logprobs = logprobs[rows, tokens].cpu()
    if token_logprobs.isnan().any():
        raise UserError("The model's output is not a number: lower the learning rate.")

    samples = zip(sample_rows.tolist(), tokens.tolist(), token_logprobs.tolist(), strict=True)
    draws = [
        Draw(row, token, logprob, count)
        for (row, token, logprob), count in Counter(samples).items()
    ]
    return sorted(draws)


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    """Draw a column from each row of `weights`, [samples, columns], by a number in [0, 1)."""
    edges = weights.cumsum(1, dtype=torch.float64)
    thresholds = uniform[:, None] * edges[:, -1:]
    columns = torch.searchsorted(edges, thresholds, right=True)[:, 0]
    # Weights that are not numbers give a position past the end, which would crash a GPU.
    return columns.clamp_(max=weights.shape[1] - 1)


def _apply_filters(branches: Sequence[Branch], logits: Tensor, weights: Tensor) -> None:
    """Overwrite the weights of the rows whose requests have filters. Equal filters go together."""
    rows_by_filters = defaultdict[_Filters, list[int]](list)
    for row, branch in enumerate(branches):
        generation = branch.generation
        if generation.is_filtered:
            filters = _Filters(
                temperature=generation.temperature,
                min_p=generation.min_p,
                top_k=generation.top_k,
                top_p=generation.top_p,
            )
            rows_by_filters[filters].append(row)

    for filters, rows in rows_by_filters.items():
        index = to_device(rows, logits.device)
        selected_logits = logits[index].float()
        for position, row in enumerate(rows):
            if branches[row].generation.has_penalties:
                _penalise(branches[row], selected_logits[position])
        weights[index] = _filtered_weights(selected_logits, filters)


def _filtered_weights(logits: Tensor, filters: _Filters) -> Tensor:
    """Return the weights to draw by, [rows, vocabulary], after the filters in vLLM's order."""
    top_logit, top_token = logits.max(1, keepdim=True)
    if filters.temperature < _MIN_TEMPERATURE:
        return torch.zeros_like(logits).scatter_(1, top_token, 1)

    # The likeliest token weighs 1, which min_p is relative to.
    weights = ((logits - top_logit) / filters.temperature).exp()
    if filters.min_p > 0:
        weights.masked_fill_(weights < filters.min_p, 0)

    if filters.top_p < 1 or filters.top_k > 0:
        ranked, order = weights.sort(descending=True)
        if filters.top_k > 0:
            ranked[:, filters.top_k :] = 0
        mass_before = (ranked.cumsum(1) - ranked) / ranked.sum(1, keepdim=True)
        weights.scatter_(1, order, ranked * (mass_before < filters.top_p))
    return weights


def _penalise(branch: Branch, logits: Tensor) -> None:
    """Apply the three penalties to one row of logits, in place.

    Only the repetition penalty counts the prompt's tokens.
    """
    generation = branch.generation
    penalty = generation.repetition_penalty
    if penalty != 1:
        seen_tokens = list({*generation.prompt, *branch.tokens})
        repeated = logits[seen_tokens]
        penalised = torch.where(repeated > 0, repeated / penalty, repeated * penalty)
        # An extreme penalty must not make a logit infinite, nor bring back a masked token.
        logits[seen_tokens] = torch.where(repeated.isinf(), repeated, penalised.nan_to_num())

    counts = Counter(branch.tokens)
    frequencies = logits.new_tensor(list(counts.values()))
    logits[list(counts)] -= generation.presence_penalty + generation.frequency_penalty * frequencies
