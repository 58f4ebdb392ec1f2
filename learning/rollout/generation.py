"""What to sample, and how the next tokens are drawn."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from learning.errors import UserError
from learning.types import Rollout

_TOKENS_A_BIN = 256


@dataclass(eq=False)
class Generation:
    """`count` replies to one prompt. The sampler fills in `rollouts`."""

    prompt: tuple[int, ...]
    max_tokens: int
    count: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    allowed: Sequence[tuple[int, ...]] = ()
    """If given, the reply is one of these."""
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    policy_version: int = 0
    rollouts: list[Rollout] = field(default_factory=list)

    @property
    def done(self) -> bool:
        return sum(rollout.count for rollout in self.rollouts) == self.count


@dataclass(frozen=True)
class Branch:
    """The samples of a generation that are equal so far."""

    generation: Generation
    count: int
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


def draw(branches: Sequence[Branch], logits: Tensor) -> list[tuple[int, int, float, int]]:
    """Each branch's position, a token, its log-probability, and how many samples drew it.

    It works on the logits' device, [branches, vocabulary], and only the results leave it.
    """
    logprobs = logits.float().log_softmax(-1)
    if logprobs[:, 0].isnan().any():
        raise UserError("The model's output is not a number: lower the learning rate.")
    weights = logprobs.exp()
    for row, branch in enumerate(branches):
        asked = branch.generation
        if asked.allowed or asked.temperature != 1 or asked.top_p < 1 or asked.top_k > 0:
            weights[row] = _filtered(branch, logprobs[row])
    rows = torch.tensor([row for row, it in enumerate(branches) for _ in range(it.count)])
    luck = np.concatenate([it.generation.rng.random((2, it.count)) for it in branches], axis=1)
    rows, uniform = rows.to(logits.device), torch.from_numpy(luck).to(logits.device)
    # A bin and then a token in it, since a running sum of the whole vocabulary is slow.
    if spare := -weights.shape[1] % _TOKENS_A_BIN:
        weights = torch.nn.functional.pad(weights, (0, spare))
    bins = weights.unflatten(1, (-1, _TOKENS_A_BIN))
    chosen = _pick(bins.sum(-1)[rows], uniform[0])
    tokens = chosen * _TOKENS_A_BIN + _pick(bins[rows, chosen], uniform[1])
    drawn = zip(rows.tolist(), tokens.tolist(), logprobs[rows, tokens].tolist(), strict=True)
    return sorted((*found, count) for found, count in Counter(drawn).items())


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    edges = weights.cumsum(1, dtype=torch.float64)
    return torch.searchsorted(edges, uniform[:, None] * edges[:, -1:], right=True)[:, 0]


def _filtered(branch: Branch, scores: Tensor) -> Tensor:
    asked, depth = branch.generation, len(branch.tokens)
    if asked.allowed:
        options = [reply[depth] for reply in asked.allowed if reply[:depth] == branch.tokens]
        kept, scores = scores[options], torch.full_like(scores, -math.inf)
        scores[options] = kept
    if asked.temperature < 1e-5:
        return torch.zeros_like(scores).index_fill_(0, scores.max(0, keepdim=True).indices, 1)
    weights = ((scores - scores.max()) / asked.temperature).exp()
    if asked.top_p < 1 or asked.top_k > 0:
        ranked, order = weights.sort(descending=True)
        if asked.top_k > 0:
            ranked[asked.top_k :] = 0
        before = (ranked.cumsum(0) - ranked) / ranked.sum()
        weights[order] = ranked * (before < asked.top_p)
    return weights
