"""Splits a batch into passes, and lays a pass's sequences out as one prefix tree."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from learning.backends.protocol import TokenisedExample
from learning.sampling.prefix_tree import ROOT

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
    """Share the whole common prefix of two examples, replies included."""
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
    for position in _sorted_positions(examples):
        example = examples[position]
        unshared_cost = len(example.inputs) + overhead
        cost = unshared_cost
        if batch:
            cost -= sharing(examples[batch[-1]], example)

        if batch and size + cost > limit:
            yield batch, size
            batch = []
            size = 0
            cost = unshared_cost

        if not batch:
            # A prompt that fills the budget by itself must still be shared by its replies.
            # A longer one gets more spare nodes, since each part computes it again.
            spare = min(max(unshared_cost, token_budget // 2), token_budget)
            limit = max(token_budget, unshared_cost + spare)
        batch.append(position)
        size += cost

    if batch:
        yield batch, size


@dataclass(frozen=True)
class PackedTree:
    """A prefix tree as arrays, with an entry for each node.

    Nodes lie depth first, so node `i` sees node `j` when `j <= i < ends[j]`.
    """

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
        """Lay the examples out in sorted order, each sharing a prefix with the one before."""
        capacity = sum(len(example.inputs) for example in examples)
        tokens, depths, parents, ends = np.empty((4, capacity), dtype=np.int64)
        predictors = {}
        size = 0
        previous = None
        # The nodes of the latest example, from the root down.
        path = np.empty(0, dtype=np.int64)

        for position in _sorted_positions(examples):
            example = examples[position]
            inputs = example.inputs
            shared = sharing(previous, example) if previous else 0
            new_nodes = np.arange(size, size + len(inputs) - shared)
            size += len(new_nodes)
            path = np.concatenate([path[:shared], new_nodes])
            path_parents = np.concatenate([[ROOT], path[:-1]])

            tokens[new_nodes] = inputs[shared:]
            depths[new_nodes] = np.arange(shared, len(inputs))
            parents[new_nodes] = path_parents[shared:]
            ends[path] = size
            predictors[position] = path[len(example.prompt) - 1 :]
            previous = example

        in_example_order = [predictors[position] for position in range(len(examples))]
        return cls(
            tokens=tokens[:size],
            depths=depths[:size],
            parents=parents[:size],
            ends=ends[:size],
            predictors=np.concatenate(in_example_order),
        )

    def padded_to(self, size: int) -> "PackedTree":
        """Add one more sequence, which no other node sees and which predicts nothing."""
        new_nodes = np.arange(len(self), size)
        tokens = np.resize(self.tokens, len(new_nodes))
        depths = new_nodes - len(self)
        parents = np.where(depths, new_nodes - 1, ROOT)
        ends = np.full(len(new_nodes), size)
        return PackedTree(
            tokens=np.concatenate([self.tokens, tokens]),
            depths=np.concatenate([self.depths, depths]),
            parents=np.concatenate([self.parents, parents]),
            ends=np.concatenate([self.ends, ends]),
            predictors=self.predictors,
        )


def _sorted_positions(examples: Sequence[TokenisedExample]) -> list[int]:
    """Order the examples by their tokens, so that those with a common prefix are neighbours."""
    return sorted(range(len(examples)), key=lambda position: examples[position].inputs)
