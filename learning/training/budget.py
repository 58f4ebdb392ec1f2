"""How much a pass may hold. Memory follows this, and not the batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Self, TypeVar

import torch

from learning.errors import UserError
from learning.hardware import return_freed_memory
from learning.rollout.decoder import fits_the_tree, kept_per_node
from learning.rollout.tree_pass import Keep
from learning.training.config import SMALLEST_BUDGET, TrainingConfig
from learning.training.logprobs import Example, micro_batches

_T = TypeVar("_T")
# Sampling keeps only keys and values, so its trees can be larger.
_SAMPLING_FACTOR = 3
# Each tree computes the prompts' common beginning again, so that should be a small part of it.
_BEGINNINGS_IN_A_TREE = 6


@dataclass
class Budget:
    tokens: int
    reused_nodes: int
    """How many nodes' products sampling may keep for the gradient."""
    checkpointing: bool | None

    @classmethod
    def of(cls, config: TrainingConfig, model: Any) -> Self:
        reused = 0
        if fits_the_tree(model.config) and not config.gradient_checkpointing:
            node_bytes = kept_per_node(model.config) * model.dtype.itemsize
            reused = int(config.reuse_gigabytes * 1e9 / node_bytes)
        return cls(config.token_budget, reused, config.gradient_checkpointing)

    @property
    def sampling_tokens(self) -> int:
        return _SAMPLING_FACTOR * self.tokens

    def sampling_tokens_for(self, prompts: Sequence[tuple[int, ...]]) -> int:
        # Half, since the replies' keys and values come on top of the prompts'.
        return _SAMPLING_FACTOR * self._widened(prompts, self.reused_nodes // 2)

    def _widened(self, prompts: Sequence[tuple[int, ...]], most: int) -> int:
        """Allow a larger tree, of up to `most` nodes, where the prompts begin alike."""
        return max(self.tokens, min(_BEGINNINGS_IN_A_TREE * _common_length(prompts), most))

    def parts(
        self, model: Any, examples: Sequence[Example], whole: bool = False
    ) -> Iterator[tuple[list[int], Keep]]:
        tokens = self._widened([example.prompt for example in examples], self.reused_nodes)
        if whole:
            tokens = max(tokens, self.reused_nodes)
        for part, nodes in micro_batches(examples, tokens, fits_the_tree(model.config)):
            too_long = nodes > max(2 * self.tokens, self.reused_nodes)
            checkpointing = too_long if self.checkpointing is None else self.checkpointing
            yield part, "inputs" if checkpointing else "products"

    def fitting(self, model: Any, work: Callable[[], _T]) -> _T:
        """Does `work`, from its beginning and with half the budget each time memory runs out."""
        while True:
            try:
                return work()
            except (MemoryError, RuntimeError) as error:
                if not _is_out_of_memory(error):
                    raise
            if self.tokens <= SMALLEST_BUDGET:
                raise UserError(
                    "Memory ran out even for one reply at a time: lower max_prompt_tokens or "
                    "max_new_tokens, or free some memory."
                )
            self.tokens, self.reused_nodes = max(self.tokens // 2, SMALLEST_BUDGET), 0
            model.zero_grad()
            return_freed_memory()


def _common_length(prompts: Sequence[tuple[int, ...]]) -> int:
    """Count the tokens with which every prompt begins."""
    pairs = zip(min(prompts, default=()), max(prompts, default=()), strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _is_out_of_memory(error: Exception) -> bool:
    on_cpu = "can't allocate memory" in str(error)
    return on_cpu or isinstance(error, MemoryError | torch.OutOfMemoryError)
