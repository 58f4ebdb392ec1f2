"""Samples many prompts at once from one prefix tree and its key-value cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.conversation import Rollout
from learning.errors import UserError
from learning.rollout.decoder import fits_the_tree
from learning.rollout.padded_pass import PaddedPass
from learning.rollout.prefix_tree import PrefixTree
from learning.rollout.tree_pass import Keep, TreePass

_LOGIT_ROWS, _TOKENS_A_BIN = 96, 256
_REPLY_ROOM, _LIKELY_BRANCHES = 5, 16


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
class _Branch:
    """The samples of a generation that are equal so far."""

    generation: Generation
    node: int
    count: int
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()


class TreeSampler:
    """Generations may join between steps. The model's weights must not change while it is used."""

    def __init__(self, model: Any, stop_tokens: frozenset[int], keep: Keep = "nothing") -> None:
        self._stop_tokens = stop_tokens
        self._tree = PrefixTree()
        self.forward = (
            TreePass(model, self._tree, keep)
            if fits_the_tree(model.config)
            else PaddedPass(model, self._tree)
        )
        self._branches: list[_Branch] = []

    @property
    def busy(self) -> bool:
        return bool(self._branches)

    @property
    def size(self) -> int:
        return len(self._tree)

    def start(self, generation: Generation) -> None:
        node = self._tree.add(generation.prompt)
        self._branches.append(_Branch(generation, node, generation.count))

    @torch.inference_mode()
    def step(self) -> None:
        """Give every unfinished reply one more token."""
        branches, self._branches = self._branches, []
        rows = []
        # All are drawn before any grows the tree, or each part would run a pass of its own.
        for start in range(0, len(branches), _LOGIT_ROWS):
            part = branches[start : start + _LOGIT_ROWS]
            logits = self.forward.logits([branch.node for branch in part])
            logprobs = logits.float().log_softmax(-1).cpu()
            if logprobs[:, 0].isnan().any():
                raise UserError("The model's output is not a number: lower the learning rate.")
            for branch, row in zip(part, logprobs, strict=True):
                rows += [(branch, token, float(row[token]), n) for token, n in _draw(branch, row)]
        for drawn in rows:
            self._grow(*drawn)

    def _grow(self, branch: _Branch, token: int, logprob: float, count: int) -> None:
        generation = branch.generation
        tokens, logprobs = (*branch.tokens, token), (*branch.logprobs, logprob)
        finished = token in self._stop_tokens
        if finished or len(tokens) >= generation.max_tokens:
            rollout = Rollout(tokens, logprobs, finished, count, generation.policy_version)
            generation.rollouts.append(rollout)
        else:
            node = self._tree.add([token], branch.node)
            self._branches.append(_Branch(generation, node, count, tokens, logprobs))


def _draw(branch: _Branch, logprobs: Tensor) -> list[tuple[int, int]]:
    """The next tokens of a branch's samples, as (token, how many drew it)."""
    generation, scores = branch.generation, logprobs.numpy()
    if generation.allowed:
        depth = len(branch.tokens)
        options = [reply[depth] for reply in generation.allowed if reply[:depth] == branch.tokens]
        scores = np.full_like(scores, -np.inf)
        scores[options] = logprobs.numpy()[options]
    if generation.temperature < 1e-5:
        return [(int(scores.argmax()), branch.count)]

    weights = np.exp((scores - scores.max()) / generation.temperature)
    if generation.top_p < 1 or generation.top_k > 0:
        order = np.argsort(-weights)
        if generation.top_k > 0:
            weights[order[generation.top_k :]] = 0
        shares = weights[order].cumsum() / weights.sum()
        weights[order[np.searchsorted(shares, generation.top_p) + 1 :]] = 0
    tokens, counts = np.unique(_pick(weights, generation.rng, branch.count), return_counts=True)
    return list(zip(tokens.tolist(), counts.tolist(), strict=True))


def _pick(weights: np.ndarray, rng: np.random.Generator, count: int) -> np.ndarray:
    """A bin and then a token in it, since a running sum of the whole vocabulary is slow."""
    bins = np.pad(weights, (0, -len(weights) % _TOKENS_A_BIN)).reshape(-1, _TOKENS_A_BIN)
    edges = bins.sum(axis=1).cumsum(dtype=np.float64)
    chosen = np.searchsorted(edges, rng.random(count) * edges[-1], side="right")
    inner = bins[chosen].cumsum(axis=1, dtype=np.float64)
    within = (inner <= rng.random((count, 1)) * inner[:, -1:]).sum(axis=1)
    return np.asarray(chosen * _TOKENS_A_BIN + within)


def sample(
    model: Any,
    stop_tokens: frozenset[int],
    generations: Sequence[Generation],
    cache_budget: int = 3072,
    keep_nodes: int = 0,
) -> TreePass | None:
    """Finish every generation, in trees whose prompts hold about `cache_budget` tokens.

    Where all cannot exceed `keep_nodes`, they share one tree, whose pass is kept for the gradient.
    """
    prompts = PrefixTree()
    for generation in generations if keep_nodes else ():
        prompts.add(generation.prompt)
    largest = len(prompts) + sum(it.count * (it.max_tokens - 1) for it in generations)
    keeping = 0 < len(prompts) <= largest <= keep_nodes
    waiting = sorted(generations, key=lambda generation: generation.prompt, reverse=True)
    while waiting:
        sampler = TreeSampler(model, stop_tokens, "products" if keeping else "nothing")
        room = _REPLY_ROOM * cache_budget
        while waiting and (keeping or (sampler.size < cache_budget and room > 0)):
            room -= min(waiting[-1].count, _LIKELY_BRANCHES) * waiting[-1].max_tokens
            sampler.start(waiting.pop())
        while sampler.busy:
            sampler.step()
    return sampler.forward if keeping and isinstance(sampler.forward, TreePass) else None
