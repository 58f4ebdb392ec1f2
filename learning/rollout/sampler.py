"""Samples many prompts at once from one prefix tree and its key-value cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.conversation import Rollout
from learning.training.prefix_tree import PrefixTree
from learning.training.tree_attention import KeyValueCache, NodeStore, hidden_states

_NODES_PER_PASS = 1024
_LOGIT_ROWS = 96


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

    def __init__(self, model: Any, stop_tokens: frozenset[int]) -> None:
        self._model, self._stop_tokens = model, stop_tokens
        self._tree = PrefixTree()
        self._cache: KeyValueCache = {}
        self._hidden = NodeStore()
        self._branches: list[_Branch] = []
        self.computed_tokens = 0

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
        passes = math.ceil((self.size - self.computed_tokens) / _NODES_PER_PASS)
        for left in range(passes, 0, -1):
            start = self.computed_tokens
            end = start + math.ceil((self.size - start) / left)
            self._hidden.write(
                start, hidden_states(self._model, self._tree, start, end, self._cache)
            )
            self.computed_tokens = end

        branches, self._branches = self._branches, []
        for start in range(0, len(branches), _LOGIT_ROWS):
            part = branches[start : start + _LOGIT_ROWS]
            hidden = self._hidden.rows[[branch.node for branch in part]]
            logprobs = self._model.get_output_embeddings()(hidden).float().log_softmax(-1).cpu()
            for branch, row in zip(part, logprobs, strict=True):
                for token, count in _draw(branch, row):
                    self._grow(branch, token, float(row[token]), count)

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
    edges = weights.cumsum(dtype=np.float64)
    drawn = np.searchsorted(edges, generation.rng.random(branch.count) * edges[-1], side="right")
    tokens, counts = np.unique(drawn, return_counts=True)
    return list(zip(tokens.tolist(), counts.tolist(), strict=True))


def sample(
    model: Any,
    stop_tokens: frozenset[int],
    generations: Sequence[Generation],
    cache_budget: int = 3072,
) -> None:
    """Finish every generation, in trees whose prompts hold about `cache_budget` tokens."""
    waiting = sorted(generations, key=lambda generation: generation.prompt, reverse=True)
    while waiting:
        sampler = TreeSampler(model, stop_tokens)
        while waiting and sampler.size < cache_budget:
            sampler.start(waiting.pop())
        while sampler.busy:
            sampler.step()
