"""How many nodes of a prefix tree a pass may hold. Memory use follows this, and not the batch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import psutil

from learning.backends.footprint import Footprint
from learning.backends.packing import common_length
from learning.backends.protocol import MemorySettings
from learning.errors import UserError
from learning.limits import CPU_BUDGET, MIN_GPU_BUDGET, SMALLEST_BUDGET
from learning.sampling.protocol import CacheBudget

# Each tree computes the prompts' common prefix again, so that should be a small part of it.
_PREFIXES_PER_TREE = 6
# A branch's state before and after a step, its prompt's, and space for the pool to grow.
_STATES_PER_BRANCH = 4

# Sampling keeps only keys and values, so its trees can be these multiples of the token budget.
_CPU_PROMPT_BUDGETS = 3
_CPU_CACHE_BUDGETS = 18
# The web app and a model server may need some of the free memory too.
_CPU_MEMORY_SHARE = 0.6
_MAX_CPU_BRANCHES = 1 << 16
_MIN_CPU_STATE_BYTES = 5e8

# A larger pass is no faster, since the GPU is already busy.
_MAX_GPU_TOKENS = 16384
_MAX_GPU_BRANCHES = 1024
_MIN_GPU_CACHE_NODES = 1024
_MAX_GPU_CACHE_NODES = 1 << 18
_GPU_CACHE_SHARE = 0.8
# With linear attention, the recurrent states and the KV cache each get this share.
_GPU_STATE_SHARE = 0.5


@dataclass
class Budget:
    """The limits of a backend's passes. They shrink when memory runs out."""

    footprint: Footprint
    checkpointing: bool | None
    """None checkpoints as many layers as a pass needs in order to fit."""
    tokens: int
    """The nodes of a gradient pass."""
    max_tokens: int
    """The nodes to which a pass may grow where its prompts share a long prefix."""
    uncheckpointed_tokens: int
    """The nodes that fit with no gradient checkpointing."""
    branches: int
    """The replies that may be sampled at once."""
    cache_nodes: int | None = None
    """The nodes of the KV cache, or None where that follows `tokens`."""

    @classmethod
    def for_cpu(cls, settings: MemorySettings, footprint: Footprint, node_bytes: float) -> Self:
        """Return a CPU's budget. With no checkpointing, a pass keeps `node_bytes` of each node."""
        usable_bytes = _CPU_MEMORY_SHARE * psutil.virtual_memory().available
        fitting_tokens = int(usable_bytes / node_bytes)
        tokens = settings.token_budget or CPU_BUDGET

        reuse_bytes = settings.reuse_gigabytes * 1e9
        max_tokens = 0
        if not settings.gradient_checkpointing:
            max_tokens = int(reuse_bytes / node_bytes)
        largest_pass = max(2 * tokens, max_tokens)
        state_bytes = max(reuse_bytes, _MIN_CPU_STATE_BYTES)

        return cls(
            footprint=footprint,
            checkpointing=settings.gradient_checkpointing,
            tokens=tokens,
            max_tokens=max_tokens,
            uncheckpointed_tokens=min(largest_pass, fitting_tokens),
            branches=_fitting_branches(footprint, state_bytes, _MAX_CPU_BRANCHES),
        )

    @classmethod
    def for_gpu(cls, settings: MemorySettings, footprint: Footprint, free_bytes: float) -> Self:
        """Return the budget of a GPU on which a pass may take `free_bytes`."""
        checkpointing = settings.gradient_checkpointing
        uncheckpointed_tokens = int(free_bytes / footprint.activations(0))
        uncheckpointed_tokens = max(uncheckpointed_tokens, 0)
        checkpointed_tokens = int(free_bytes / footprint.activations(footprint.layers))
        checkpointed_tokens = max(checkpointed_tokens, SMALLEST_BUDGET)

        if checkpointing is None:
            floor = min(MIN_GPU_BUDGET, checkpointed_tokens)
            fitting_tokens = max(uncheckpointed_tokens, floor)
        elif checkpointing:
            fitting_tokens = checkpointed_tokens
        else:
            fitting_tokens = uncheckpointed_tokens
        default_tokens = _clamp(fitting_tokens, SMALLEST_BUDGET, _MAX_GPU_TOKENS)

        max_tokens = 0
        if not settings.token_budget and checkpointing is not False:
            # Half, since a pass may hold one long sequence more than its budget.
            max_tokens = checkpointed_tokens // 2

        state_bytes = _GPU_STATE_SHARE * free_bytes
        cache_bytes = state_bytes if footprint.recurrent_state else _GPU_CACHE_SHARE * free_bytes
        cache_nodes = int(cache_bytes / footprint.cache)

        return cls(
            footprint=footprint,
            checkpointing=checkpointing,
            tokens=settings.token_budget or default_tokens,
            max_tokens=max_tokens,
            uncheckpointed_tokens=uncheckpointed_tokens,
            branches=_fitting_branches(footprint, state_bytes, _MAX_GPU_BRANCHES),
            cache_nodes=_clamp(cache_nodes, _MIN_GPU_CACHE_NODES, _MAX_GPU_CACHE_NODES),
        )

    def tokens_for(self, prompts: Sequence[tuple[int, ...]]) -> int:
        """Return the nodes of a gradient pass over replies to these prompts."""
        return self._grow_for_prefix(prompts, self.max_tokens)

    def for_sampling(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        """Return the limits of a tree in which these prompts are sampled."""
        if self.cache_nodes:
            return CacheBudget(
                prompt_nodes=self.cache_nodes * 3 // 4,
                nodes=self.cache_nodes,
                branches=self.branches,
            )

        # Half, since the replies' keys and values come on top of the prompts'.
        tokens = self._grow_for_prefix(prompts, self.max_tokens // 2)
        return CacheBudget(
            prompt_nodes=_CPU_PROMPT_BUDGETS * tokens,
            nodes=_CPU_CACHE_BUDGETS * tokens,
            branches=self.branches,
        )

    def checkpointed_layers(self, nodes: int) -> int:
        """Return the fewest layers that a pass of this size must compute twice in order to fit."""
        footprint = self.footprint
        if self.checkpointing is not None:
            return footprint.layers if self.checkpointing else 0

        # Both are in bytes for each node.
        excess = footprint.activations(0) * (1 - self.uncheckpointed_tokens / nodes)
        saving_per_layer = footprint.layer_activations - footprint.layer_input
        layers = math.ceil(excess / saving_per_layer)
        return _clamp(layers, 0, footprint.layers)

    def halve(self) -> None:
        """Shrink the gradient passes, after one has run out of memory."""
        self.tokens = halve_tokens(self.tokens)
        self.max_tokens = 0
        self.uncheckpointed_tokens = min(self.uncheckpointed_tokens // 2, 2 * self.tokens)

    def halve_for_sampling(self) -> None:
        """Shrink the sampler's trees, after one has run out of memory."""
        self.branches = max(self.branches // 2, 1)
        if self.cache_nodes:
            self.cache_nodes = halve_tokens(self.cache_nodes)
        else:
            self.halve()

    def _grow_for_prefix(self, prompts: Sequence[tuple[int, ...]], limit: int) -> int:
        """Allow a larger tree, of up to `limit` nodes, where the prompts share a long prefix."""
        # All prompts share what the first and the last in sorted order share.
        first = min(prompts, default=())
        last = max(prompts, default=())
        wanted = _PREFIXES_PER_TREE * common_length(first, last)
        return max(self.tokens, min(wanted, limit))


def halve_tokens(tokens: int) -> int:
    """Return the token budget with which to try again after memory has run out."""
    if tokens <= SMALLEST_BUDGET:
        raise UserError(
            "Memory ran out even for one reply at a time: lower max_prompt_tokens or "
            "max_new_tokens, or free some memory."
        )
    return max(tokens // 2, SMALLEST_BUDGET)


def _fitting_branches(footprint: Footprint, state_bytes: float, limit: int) -> int:
    """Count the replies whose recurrent states fit in `state_bytes`."""
    branch_bytes = max(_STATES_PER_BRANCH * footprint.recurrent_state, 1)
    return _clamp(int(state_bytes / branch_bytes), 1, limit)


def _clamp(value: int, low: int, high: int) -> int:
    return min(max(value, low), high)
