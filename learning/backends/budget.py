"""How much a pass may hold. Memory follows this, and not the batch."""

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

# A larger pass is no faster, since the GPU is already busy.
_MOST_GPU_TOKENS = 16384
# Each tree computes the prompts' common beginning again, so that should be a small part of it.
_BEGINNINGS_IN_A_TREE = 6
# Sampling keeps only keys and values, so its trees can be larger.
_CPU_PROMPT_BUDGETS = 3
_CPU_CACHE_BUDGETS = 18
# Of the free memory, which the web app and a model server may need too.
_CPU_SHARE = 0.6
_MOST_CPU_BRANCHES = 1 << 16
_MOST_GPU_BRANCHES = 1024
_MOST_GPU_CACHE_NODES = 1 << 18
# A branch's state before and after a step, its prompt's, and room for the pool to grow.
_STATES_A_BRANCH = 4
_LEAST_CPU_STATE_BYTES = 5e8


@dataclass
class Budget:
    footprint: Footprint
    checkpointing: bool | None
    tokens: int
    """The nodes of a gradient pass."""
    widest: int
    """The nodes to which a pass may grow where its prompts begin alike."""
    unchecked: int
    """The nodes that fit with no gradient checkpointing."""
    branches: int
    cache_nodes: int | None = None
    """None where it follows `tokens`."""

    @classmethod
    def for_cpu(cls, settings: MemorySettings, footprint: Footprint, node_bytes: float) -> Self:
        """`node_bytes` is what a pass keeps of one node with no checkpointing."""
        fitting = int(_CPU_SHARE * psutil.virtual_memory().available / node_bytes)
        tokens = settings.token_budget or CPU_BUDGET
        room = settings.reuse_gigabytes * 1e9
        widest = 0 if settings.gradient_checkpointing else int(room / node_bytes)
        return cls(
            footprint=footprint,
            checkpointing=settings.gradient_checkpointing,
            tokens=tokens,
            widest=widest,
            unchecked=min(max(2 * tokens, widest), fitting),
            branches=_branches(footprint, max(room, _LEAST_CPU_STATE_BYTES), _MOST_CPU_BRANCHES),
        )

    @classmethod
    def for_gpu(cls, settings: MemorySettings, footprint: Footprint, room: float) -> Self:
        """`room` is the bytes that a pass may take."""
        unchecked = max(int(room / footprint.activations(0)), 0)
        checked = max(int(room / footprint.activations(footprint.layers)), SMALLEST_BUDGET)
        fitting = checked if settings.gradient_checkpointing else unchecked
        if settings.gradient_checkpointing is None:
            fitting = max(fitting, min(MIN_GPU_BUDGET, checked))
        tokens = settings.token_budget or min(max(fitting, SMALLEST_BUDGET), _MOST_GPU_TOKENS)
        may_widen = not settings.token_budget and settings.gradient_checkpointing is not False
        cache_room = room / 2 if footprint.recurrent_state else 0.8 * room
        return cls(
            footprint=footprint,
            checkpointing=settings.gradient_checkpointing,
            tokens=tokens,
            # Half, since a pass may hold a long sequence more than its budget.
            widest=checked // 2 if may_widen else 0,
            unchecked=unchecked,
            branches=_branches(footprint, room / 2, _MOST_GPU_BRANCHES),
            cache_nodes=min(max(int(cache_room / footprint.cache), 1024), _MOST_GPU_CACHE_NODES),
        )

    def tokens_for(self, prompts: Sequence[tuple[int, ...]]) -> int:
        return self._widened(prompts, self.widest)

    def for_sampling(self, prompts: Sequence[tuple[int, ...]]) -> CacheBudget:
        if self.cache_nodes:
            return CacheBudget(self.cache_nodes * 3 // 4, self.cache_nodes, self.branches)
        # Half, since the replies' keys and values come on top of the prompts'.
        tokens = self._widened(prompts, self.widest // 2)
        return CacheBudget(_CPU_PROMPT_BUDGETS * tokens, _CPU_CACHE_BUDGETS * tokens, self.branches)

    def checkpointed_layers(self, nodes: int) -> int:
        """Return the fewest layers that a pass of this size must compute twice in order to fit."""
        layers = self.footprint.layers
        if self.checkpointing is not None:
            return layers if self.checkpointing else 0
        excess = self.footprint.activations(0) * (1 - self.unchecked / nodes)
        saving = self.footprint.layer_activations - self.footprint.layer_input
        return min(max(math.ceil(excess / saving), 0), layers)

    def halve(self) -> None:
        self.tokens = halved(self.tokens)
        self.widest = 0
        self.unchecked = min(self.unchecked // 2, 2 * self.tokens)

    def halve_for_sampling(self) -> None:
        self.branches = max(self.branches // 2, 1)
        if self.cache_nodes:
            self.cache_nodes = halved(self.cache_nodes)
        else:
            self.halve()

    def _widened(self, prompts: Sequence[tuple[int, ...]], most: int) -> int:
        """Allow a larger tree, of up to `most` nodes, where the prompts begin alike."""
        beginning = common_length(min(prompts, default=()), max(prompts, default=()))
        return max(self.tokens, min(_BEGINNINGS_IN_A_TREE * beginning, most))


def halved(tokens: int) -> int:
    """Return the token budget with which to try again after memory has run out."""
    if tokens <= SMALLEST_BUDGET:
        raise UserError(
            "Memory ran out even for one reply at a time: lower max_prompt_tokens or "
            "max_new_tokens, or free some memory."
        )
    return max(tokens // 2, SMALLEST_BUDGET)


def _branches(footprint: Footprint, room: float, most: int) -> int:
    fitting = room / max(_STATES_A_BRANCH * footprint.recurrent_state, 1)
    return min(max(int(fitting), 1), most)
