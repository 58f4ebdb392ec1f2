"""The sampler that runs on the trainer's own model, in as few prefix trees as memory allows."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace

from learning.sampling.generation import Branch, Generation
from learning.sampling.prefix_tree import PrefixTree
from learning.sampling.protocol import CacheBudget, CachingModel, Sample
from learning.sampling.tree_sampler import TreeSampler

# Most samples of a large group coincide.
_LIKELY_BRANCHES = 16
# Replies share their beginnings, and most end well before their limit.
_LIKELY_SHARE_OF_REPLY_NODES = 0.25


@dataclass(frozen=True)
class InProcessSampler:
    """Samples from a backend's own model."""

    model: CachingModel
    stop_tokens: frozenset[int]
    is_remote = False

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        return closing(_Session(self.model, self.stop_tokens, for_gradient))


@dataclass
class _Session:
    """Samples under one set of weights, and starts again with less if memory runs out."""

    model: CachingModel
    stop_tokens: frozenset[int]
    for_gradient: bool
    episode_sampler: TreeSampler | None = None
    """The tree of earlier turns, in which a later turn computes only what is new."""

    def close(self) -> None:
        self.episode_sampler = None

    def __call__(
        self, generations: Sequence[Generation], *, continued: bool = False
    ) -> Sequence[Generation]:
        while True:
            # Copies, so that a second try starts as the first did.
            copies = [
                replace(generation, rng=copy.deepcopy(generation.rng), rollouts=[])
                for generation in generations
            ]
            try:
                self._sample(copies, continued)
                return copies
            except (MemoryError, RuntimeError) as error:
                self.episode_sampler = None
                self.model.recover_from(error, while_sampling=True)

    def _sample(self, generations: list[Generation], continued: bool) -> None:
        prompts = [generation.prompt for generation in generations]
        budget = self.model.cache_budget(prompts)
        waiting = [Branch(generation, generation.count) for generation in generations]
        # Branches are taken from the end. Sorting puts a common prefix into one tree.
        waiting.sort(key=lambda branch: branch.generation.prompt, reverse=True)

        if continued:
            self._sample_turns(waiting, budget)
        elif self.for_gradient and _likely_nodes(generations, budget) <= budget.reusable_nodes:
            self._sample_for_reuse(waiting, budget)
        while waiting:
            self._sample_one_tree(waiting, budget)

    def _sample_for_reuse(self, waiting: list[Branch], budget: CacheBudget) -> None:
        """Sample in a new tree that saves what the gradient needs."""
        sampler = TreeSampler(self.model, self.stop_tokens, for_gradient=True)
        self._sample_all(sampler, waiting, budget)

    def _sample_all(self, sampler: TreeSampler, waiting: list[Branch], budget: CacheBudget) -> None:
        """Sample all of `waiting` in one tree, whose forward pass the gradient may then reuse.

        A tree that outgrows its budget is not reused. What does not fit is left in `waiting`.
        """
        while waiting:
            sampler.add_branch(waiting.pop())

        limit = max(budget.reusable_nodes, budget.nodes)
        while _can_step(sampler, limit, budget):
            if sampler.size > budget.reusable_nodes:
                self.model.forget_pass()
            sampler.step()

        if sampler.busy:
            _put_back(sampler, waiting)
            self.model.forget_pass()

    def _sample_one_tree(self, waiting: list[Branch], budget: CacheBudget) -> None:
        """Sample as many of `waiting` as fit in a new tree. Unfinished replies are put back."""
        sampler = TreeSampler(self.model, self.stop_tokens)
        reply_nodes = _admit(sampler, waiting, budget)
        # Even after prompts that are over their budget, the replies get their whole share.
        reply_budget = budget.nodes - budget.prompt_nodes
        limit = max(budget.nodes, sampler.size + reply_budget)
        sampler.cached_pass.reserve(min(sampler.size + reply_nodes, limit))

        sampler.step()
        while _can_step(sampler, limit, budget):
            sampler.step()
        # Replies that are left have branched more than was likely, and go on in several trees.
        _put_back(sampler, waiting)

    def _sample_turns(self, waiting: list[Branch], budget: CacheBudget) -> None:
        """Sample in the episodes' tree. What does not fit is left in `waiting`."""
        if self.episode_sampler is None:
            reuses = self.for_gradient and budget.reusable_nodes > 0
            self.episode_sampler = TreeSampler(self.model, self.stop_tokens, for_gradient=reuses)

        self._sample_all(self.episode_sampler, waiting, budget)
        if waiting:
            self.episode_sampler = None
            self.for_gradient = False


def _admit(sampler: TreeSampler, waiting: list[Branch], budget: CacheBudget) -> int:
    """Move as many branches into the tree as should fit. Return their replies' likely nodes."""
    reply_nodes = 0
    branches = 0
    while waiting:
        branch = waiting.pop()
        sampler.add_branch(branch)
        likely_branches = min(branch.count, _LIKELY_BRANCHES)
        branches += likely_branches
        tokens_left = branch.generation.max_tokens - len(branch.tokens)
        reply_nodes += likely_branches * tokens_left

        is_full = sampler.size >= budget.prompt_nodes or sampler.size + reply_nodes >= budget.nodes
        if is_full or branches >= budget.branches:
            break
    return reply_nodes


def _can_step(sampler: TreeSampler, node_limit: int, budget: CacheBudget) -> bool:
    """Tell whether the tree has unfinished replies, and is still within its limits."""
    if not sampler.busy or sampler.size > node_limit:
        return False
    return len(sampler.unfinished) <= budget.branches + _LIKELY_BRANCHES


def _put_back(sampler: TreeSampler, waiting: list[Branch]) -> None:
    """Make the tree's unfinished replies the next ones to be taken from `waiting`."""
    for branch, _ in reversed(sampler.unfinished):
        waiting.append(branch)


def _likely_nodes(generations: Sequence[Generation], budget: CacheBudget) -> int:
    """Estimate the size of the generations' tree. Counting stops beyond what can be reused."""
    prompts = PrefixTree()
    most = sum(generation.count * (generation.max_tokens - 1) for generation in generations)
    replies = int(_LIKELY_SHARE_OF_REPLY_NODES * most)
    for generation in generations:
        prompts.add(generation.prompt)
        if len(prompts) + replies > budget.reusable_nodes:
            break
    return len(prompts) + replies
