"""A trie of token sequences, so that a shared beginning is computed once."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

ROOT = -1


class PrefixTree:
    """Nodes are numbered as they are added, so a parent always comes before its children."""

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
        """This tree's node for each node of a tree whose paths it holds."""
        nodes = list[int]()
        for parent, token in zip(part.parents, part.tokens, strict=True):
            nodes.append(self._children[ROOT if parent == ROOT else nodes[parent], token])
        return nodes

    def path(self, node: int) -> list[int]:
        tokens = []
        while node != ROOT:
            tokens.append(self.tokens[node])
            node = self.parents[node]
        return tokens[::-1]

    def spans(self) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """Depth-first (first, last): a is b or its ancestor if first[a] <= first[b] < last[a]."""
        # The extra last slot is ROOT's.
        sizes = [1] * (len(self) + 1)
        for node in reversed(range(len(self))):
            sizes[self.parents[node]] += sizes[node]
        first = []
        free = [0] * (len(self) + 1)
        for node, parent in enumerate(self.parents):
            first.append(free[parent])
            free[node] = free[parent] + 1
            free[parent] += sizes[node]
        starts = np.array(first, dtype=np.int32)
        return starts, starts + np.array(sizes[:-1], dtype=np.int32)
