"""Splits a batch into passes, and lays a pass's sequences out as one prefix tree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from learning.backends.protocol import TokenisedExample

Integers = NDArray[np.int64]
Sharing = Callable[[TokenisedExample, TokenisedExample], int]
"""Says how many of their first tokens two examples have in one copy."""


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Count the tokens with which both begin."""
    low = 0
    high = min(len(first), len(second))
    # Comparing slices is many times faster than a loop over their tokens.
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def share_all(first: TokenisedExample, second: TokenisedExample) -> int:
    return common_length(first.inputs, second.inputs)


def micro_batches(
    examples: Sequence[TokenisedExample],
    token_budget: int,
    sharing: Sharing = share_all,
    overhead: int = 0,
) -> Iterator[tuple[list[int], int]]:
    """Yield positions in `examples` and their number of nodes, split to stay near the budget.

    Each example costs `overhead` nodes more than it adds to its tree.
    """
    batch: list[int] = []
    size = 0
    limit = token_budget
    for position in _in_order(examples):
        example = examples[position]
        alone = len(example.inputs) + overhead
        added = alone - sharing(examples[batch[-1]], example) if batch else alone
        if batch and size + added > limit:
            yield batch, size
            batch = []
            size = 0
            added = alone
        if not batch:
            # A prompt that fills the budget by itself must still be shared by its replies.
            # A longer one gets more room, since each part computes it again.
            room = min(max(alone, token_budget // 2), token_budget)
            limit = max(token_budget, alone + room)
        batch.append(position)
        size += added
    if batch:
        yield batch, size


@dataclass(frozen=True)
class PackedTree:
    """Nodes lie depth first, so node `i` sees node `j` when `j <= i < ends[j]`."""

    tokens: Integers
    depths: Integers
    parents: Integers
    ends: Integers
    predictors: Integers
    """For each reply token, example after example, the node that predicts it."""

    def __len__(self) -> int:
        return len(self.tokens)

    @classmethod
    def of(cls, examples: Sequence[TokenisedExample], sharing: Sharing = share_all) -> Self:
        most = sum(len(example.inputs) for example in examples)
        tokens, depths, parents, ends = np.empty((4, most), dtype=np.int64)
        predictors = {}
        size = 0
        path = np.empty(0, dtype=np.int64)
        previous = None
        for position in _in_order(examples):
            example = examples[position]
            inputs = example.inputs
            shared = sharing(previous, example) if previous else 0
            new = np.arange(size, size + len(inputs) - shared)
            size += len(new)
            path = np.concatenate([path[:shared], new])
            tokens[new] = inputs[shared:]
            depths[new] = np.arange(shared, len(inputs))
            parents[new] = np.concatenate([[-1], path[:-1]])[shared:]
            ends[path] = size
            predictors[position] = path[len(example.prompt) - 1 :]
            previous = example
        in_order = np.concatenate([predictors[position] for position in range(len(examples))])
        return cls(tokens[:size], depths[:size], parents[:size], ends[:size], in_order)

    def padded_to(self, size: int) -> "PackedTree":
        """Add one more sequence, which no other node sees and which predicts nothing."""
        new = np.arange(len(self), size)
        depths = new - len(self)
        return PackedTree(
            tokens=np.concatenate([self.tokens, np.resize(self.tokens, len(new))]),
            depths=np.concatenate([self.depths, depths]),
            parents=np.concatenate([self.parents, np.where(depths, new - 1, -1)]),
            ends=np.concatenate([self.ends, np.full(len(new), size)]),
            predictors=self.predictors,
        )


def _in_order(examples: Sequence[TokenisedExample]) -> list[int]:
    return sorted(range(len(examples)), key=lambda position: examples[position].inputs)
