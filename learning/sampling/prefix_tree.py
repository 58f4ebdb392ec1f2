"""A trie of token sequences, so that a shared prefix is computed once."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

ROOT = -1
"""The parent of each sequence's first token. It is not a node."""


class PrefixTree:
    """A tree with one token in each node.

    Nodes are numbered as they are added, so a parent always comes before its children.
    """

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self.tokens)

    def add(self, tokens: Iterable[int], node: int = ROOT) -> int:
        """Add a path below `node`, and return its last node."""
        for token in tokens:
            child = self._children.setdefault((node, token), len(self.tokens))
            if child == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(node)
                self.depths.append(0 if node == ROOT else self.depths[node] + 1)
            node = child
        return node

    def nodes_of(self, part: "PrefixTree") -> list[int]:
        """Return this tree's node for each node of `part`. Raise `KeyError` if one is missing."""
        nodes: list[int] = []
        for parent, token in zip(part.parents, part.tokens, strict=True):
            parent_here = ROOT if parent == ROOT else nodes[parent]
            nodes.append(self._children[parent_here, token])
        return nodes

    def path(self, node: int) -> list[int]:
        """Return the tokens from the root down to `node`."""
        tokens = []
        while node != ROOT:
            tokens.append(self.tokens[node])
            node = self.parents[node]
        return tokens[::-1]

    def spans(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Return where each node's subtree begins and ends in depth-first order: (first, last).

        Node `a` is node `b` or its ancestor if `first[a] <= first[b] < last[a]`.
        """
        # Each list has one more entry at its end, which ROOT indexes.
        subtree_sizes = [1] * (len(self) + 1)
        for node in reversed(range(len(self))):
            subtree_sizes[self.parents[node]] += subtree_sizes[node]

        first = []
        # For each node, the position at which its next child's subtree begins.
        next_position = [0] * (len(self) + 1)
        for node, parent in enumerate(self.parents):
            first.append(next_position[parent])
            next_position[node] = next_position[parent] + 1
            next_position[parent] += subtree_sizes[node]

        starts = np.array(first, dtype=np.int32)
        return starts, starts + np.array(subtree_sizes[:-1], dtype=np.int32)
