"""The states of linear attention while a tree is sampled.

A state is megabytes in each layer, so only the ends of segments have one. A node whose parent has
none is computed again from the nearest ancestor that has.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from learning.backends.general.recurrent import Recurrence, RecurrentState, Segment, segments_of
from learning.backends.tensors import grow_rows
from learning.hardware import to_device
from learning.sampling.prefix_tree import ROOT, PrefixTree


class StatePool:
    def __init__(self, tree: PrefixTree, device: torch.device, most_lasting: int) -> None:
        self._tree = tree
        self._device = device
        self._most_lasting = most_lasting
        self._layers: dict[int, RecurrentState] = {}
        self._free: list[int] = []
        self.capacity = 0
        self._slots: dict[int, int] = {}
        """For each node that has a state, where that is."""
        self._lasting: OrderedDict[int, None] = OrderedDict()
        """The ends of prompts and their forks, the least recently used first."""
        self._new: set[int] = set()

    def with_missing_ancestors(self, nodes: range) -> list[int]:
        """Return the nodes, after those of their ancestors that must be computed again."""
        missing = set()
        for node in nodes:
            parent = self._tree.parents[node]
            while ROOT < parent < nodes.start and not (parent in self._slots or parent in missing):
                missing.add(parent)
                parent = self._tree.parents[parent]
        return [*sorted(missing), *nodes]

    def for_step(self, nodes: Sequence[int]) -> list[list[int]]:
        """Return the sources and the targets of nodes that each follow a node with a state."""
        sources = [self._source(self._tree.parents[node]) for node in nodes]
        return [sources, self._targets(nodes)]

    def recurrence(self, nodes: list[int], forks: set[int]) -> Recurrence:
        """Plan a pass. `forks` are the parents of all that later passes will begin with."""
        parents = [self._tree.parents[node] for node in nodes]
        # A child that is no node makes a segment end at each fork.
        segments = segments_of([*nodes, *[-2] * len(forks)], [*parents, *forks])
        grouped = defaultdict[tuple[int, int, bool], list[Segment]](list)
        for segment in segments:
            if segment.rows[0] < len(nodes):
                segment.rows = [row for row in segment.rows if row < len(nodes)]
                grouped[segment.level, len(segment.rows), segment.parent == ROOT].append(segment)
        batches = []
        for (level, length, at_root), batch in sorted(grouped.items()):
            ends = [nodes[segment.rows[-1]] for segment in batch]
            sources = None
            if not at_root:
                sources = to_device([self._source(own.parent) for own in batch], self._device)
            batches.append((batch, sources, to_device(self._targets(ends), self._device)))
            if length > 1 or level > 0:
                self._lasting.update(dict.fromkeys(ends))
        return Recurrence.of(batches, self._device, self)

    def release_old(self) -> None:
        """Free the states of replies that have gone on or ended, and of the oldest prompts."""
        while len(self._lasting) > self._most_lasting:
            self._lasting.popitem(last=False)
        for node in self._slots.keys() - self._new - self._lasting.keys():
            self._free.append(self._slots.pop(node))
        self._new.clear()

    def read(self, layer: int, sources: Tensor) -> RecurrentState:
        return RecurrentState(*(part.index_select(0, sources) for part in self._layers[layer]))

    def write(self, layer: int, targets: Tensor, state: RecurrentState) -> None:
        if layer not in self._layers:
            self._layers[layer] = self._grown(RecurrentState(*(part[:0] for part in state)))
        for pool, part in zip(self._layers[layer], state, strict=True):
            pool.index_copy_(0, targets, part.to(pool.dtype))

    def _source(self, node: int) -> int:
        if node in self._lasting:
            self._lasting.move_to_end(node)
        return self._slots[node]

    def _targets(self, nodes: Sequence[int]) -> list[int]:
        new = set(nodes) - self._slots.keys()
        if len(new) > len(self._free):
            # Twice, since the next step needs as many again.
            capacity = self.capacity + 2 * len(new) - len(self._free)
            self._free += range(self.capacity, capacity)
            self.capacity = capacity
            for layer, state in self._layers.items():
                self._layers[layer] = self._grown(state)
        self._slots.update({node: self._free.pop() for node in new})
        self._new.update(nodes)
        return [self._slots[node] for node in nodes]

    def _grown(self, state: RecurrentState) -> RecurrentState:
        return RecurrentState(*(grow_rows(part, self.capacity) for part in state))
