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


@dataclass(frozen=True)
class InProcessSampler:
    model: CachingModel
    stop_tokens: frozenset[int]
    is_remote = False

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        return closing(_Session(self.model, self.stop_tokens, for_gradient))


@dataclass
class _Session:
    model: CachingModel
    stop_tokens: frozenset[int]
    for_gradient: bool
    episodes: TreeSampler | None = None
    """The tree of earlier turns, in which a later turn computes only what is new."""

    def close(self) -> None:
        self.episodes = None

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
                self.episodes = None
                self.model.recover_from(error, while_sampling=True)

    def _sample(self, generations: list[Generation], continued: bool) -> None:
        budget = self.model.cache_budget([generation.prompt for generation in generations])
        waiting = [Branch(generation, generation.count) for generation in generations]
        waiting.sort(key=lambda branch: branch.generation.prompt, reverse=True)
        if continued:
            self._sample_turns(waiting, budget)
        elif self.for_gradient and _largest_tree(generations, budget) <= budget.kept_nodes:
            sampler = TreeSampler(self.model, self.stop_tokens, for_gradient=True)
            while waiting:
                sampler.go_on(waiting.pop())
            while sampler.busy:
                sampler.step()
        while waiting:
            self._sample_one_tree(waiting, budget)

    def _sample_one_tree(self, waiting: list[Branch], budget: CacheBudget) -> None:
        sampler = TreeSampler(self.model, self.stop_tokens)
        reply_nodes = _admit(sampler, waiting, budget)
        limit = max(budget.nodes, sampler.size + budget.nodes - budget.prompt_nodes)
        sampler.forward.reserve(min(sampler.size + reply_nodes, limit))
        sampler.step()
        while sampler.busy and sampler.size <= limit and _has_room(sampler, budget):
            sampler.step()
        # They branched more than was likely, so they go on in several trees.
        waiting += [branch for branch, _ in reversed(sampler.unfinished)]

    def _sample_turns(self, waiting: list[Branch], budget: CacheBudget) -> None:
        """Sample in the episodes' tree. What does not fit is left in `waiting`."""
        if self.episodes is None:
            keeping = self.for_gradient and budget.kept_nodes > 0
            self.episodes = TreeSampler(self.model, self.stop_tokens, for_gradient=keeping)
        sampler = self.episodes
        while waiting:
            sampler.go_on(waiting.pop())
        limit = max(budget.kept_nodes, budget.nodes)
        while sampler.busy and sampler.size <= limit and _has_room(sampler, budget):
            if sampler.size > budget.kept_nodes:
                self.model.forget_pass()
            sampler.step()
        if sampler.busy:
            waiting += [branch for branch, _ in reversed(sampler.unfinished)]
            self.episodes = None
            self.for_gradient = False
            self.model.forget_pass()


def _admit(sampler: TreeSampler, waiting: list[Branch], budget: CacheBudget) -> int:
    """Move as many branches into the tree as should fit. Return their replies' likely nodes."""
    reply_nodes = 0
    branches = 0
    while waiting:
        branch = waiting.pop()
        sampler.go_on(branch)
        likely = min(branch.count, _LIKELY_BRANCHES)
        branches += likely
        reply_nodes += likely * (branch.generation.max_tokens - len(branch.tokens))
        is_full = sampler.size >= budget.prompt_nodes or sampler.size + reply_nodes >= budget.nodes
        if is_full or branches >= budget.branches:
            break
    return reply_nodes


def _has_room(sampler: TreeSampler, budget: CacheBudget) -> bool:
    return len(sampler.unfinished) <= budget.branches + _LIKELY_BRANCHES


def _largest_tree(generations: Sequence[Generation], budget: CacheBudget) -> int:
    """Count the nodes if no two samples coincide. Counting stops beyond what can be kept."""
    prompts = PrefixTree()
    replies = sum(generation.count * (generation.max_tokens - 1) for generation in generations)
    for generation in generations:
        prompts.add(generation.prompt)
        if len(prompts) + replies > budget.kept_nodes:
            break
    return len(prompts) + replies
