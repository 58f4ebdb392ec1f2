"""Samples many prompts at once from one prefix tree and its key-value cache."""

from collections.abc import Sequence
from typing import Any

import torch

from learning.rollout.decoder import fits_the_tree
from learning.rollout.generation import Branch, Generation, draw
from learning.rollout.padded_pass import PaddedPass
from learning.rollout.prefix_tree import PrefixTree
from learning.rollout.tree_pass import Keep, TreePass
from learning.types import Rollout

_LOGIT_ROWS = 96
_REPLY_ROOM, _LIKELY_BRANCHES = 5, 16


class TreeSampler:
    """Generations may join between steps. The model's weights must not change while it is used."""

    def __init__(self, model: Any, stop_tokens: frozenset[int], keep: Keep = "nothing") -> None:
        self._stop_tokens, self._tree = stop_tokens, PrefixTree()
        self.forward = (
            TreePass(model, self._tree, keep)
            if fits_the_tree(model.config)
            else PaddedPass(model, self._tree)
        )
        self.unfinished: list[tuple[Branch, int]] = []
        """Each with its last node."""

    @property
    def busy(self) -> bool:
        return bool(self.unfinished)

    @property
    def size(self) -> int:
        return len(self._tree)

    def start(self, generation: Generation) -> None:
        self.go_on(Branch(generation, generation.count))

    def go_on(self, branch: Branch) -> None:
        self.unfinished.append((branch, self._tree.add(branch.generation.prompt + branch.tokens)))

    @torch.inference_mode()
    def step(self) -> None:
        """Give every unfinished reply one more token."""
        waiting, self.unfinished, drawn = self.unfinished, [], []
        # All are drawn before any grows the tree, or each part would run a pass of its own.
        for start in range(0, len(waiting), _LOGIT_ROWS):
            part = waiting[start : start + _LOGIT_ROWS]
            logits = self.forward.logits([node for _, node in part])
            for row, token, logprob, count in draw([branch for branch, _ in part], logits):
                branch, node = part[row]
                drawn.append((branch.extended(token, logprob, count), node))
        for branch, node in drawn:
            asked = branch.generation
            finished = branch.tokens[-1] in self._stop_tokens or branch.has_stop_string
            if finished or len(branch.tokens) >= asked.max_tokens:
                said = (branch.tokens, branch.logprobs, finished, branch.count)
                asked.rollouts.append(Rollout(*said, asked.policy_version))
            else:
                self.unfinished.append((branch, self._tree.add(branch.tokens[-1:], node)))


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
    branches = [Branch(it, it.count) for it in generations]
    return _finish(model, stop_tokens, branches, cache_budget, keeping)


def _finish(
    model: Any,
    stop_tokens: frozenset[int],
    branches: list[Branch],
    cache_budget: int,
    keeping: bool,
) -> TreePass | None:
    waiting = sorted(branches, key=lambda it: it.generation.prompt)[::-1]
    while waiting:
        sampler = TreeSampler(model, stop_tokens, "products" if keeping else "nothing")
        room = _REPLY_ROOM * cache_budget
        while waiting and (keeping or (sampler.size < cache_budget and room > 0)):
            sampler.go_on(branch := waiting.pop())
            to_come = branch.generation.max_tokens - len(branch.tokens)
            room -= min(branch.count, _LIKELY_BRANCHES) * to_come
        limit = sampler.size + _REPLY_ROOM * cache_budget
        while sampler.busy and (keeping or sampler.size <= limit):
            sampler.step()
        # They branched more than was likely, so they go on in several trees.
        waiting += [branch for branch, _ in reversed(sampler.unfinished)]
    return sampler.forward if keeping and isinstance(sampler.forward, TreePass) else None


class TurnSampler:
    """Samples turn after turn in one tree, so that a later turn computes only what is new."""

    def __init__(
        self, model: Any, stop_tokens: frozenset[int], cache_budget: int, keep_nodes: int
    ) -> None:
        self._model, self._stop_tokens = model, stop_tokens
        self._cache_budget, self._keep_nodes = cache_budget, keep_nodes
        self._sampler: TreeSampler | None = TreeSampler(
            model, stop_tokens, "products" if keep_nodes else "nothing"
        )

    @property
    def kept(self) -> TreePass | None:
        """For the gradient, if all has fitted."""
        forward = self._sampler and self._sampler.forward
        return forward if self._keep_nodes and isinstance(forward, TreePass) else None

    def __call__(self, generations: Sequence[Generation]) -> Sequence[Generation]:
        left = [Branch(it, it.count) for it in generations]
        if sampler := self._sampler:
            for branch in left:
                sampler.go_on(branch)
            limit = max(self._keep_nodes, (1 + _REPLY_ROOM) * self._cache_budget)
            while sampler.busy and sampler.size <= limit:
                if sampler.size > self._keep_nodes and (kept := self.kept):
                    kept.stop_keeping()
                    self._keep_nodes = 0
                sampler.step()
            if left := [branch for branch, _ in sampler.unfinished]:
                self._sampler = sampler = None
        _finish(self._model, self._stop_tokens, left, self._cache_budget, keeping=False)
        return generations
