"""The states of linear attention while a tree is sampled.

A state is megabytes in each layer, so only the ends of segments have one. A node whose parent has
none is computed again from the nearest ancestor that has.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from learning.backends.general.recurrent import (
    PlannedBatch,
    RecurrencePlan,
    RecurrentState,
    Segment,
    split_into_segments,
)
from learning.backends.tensors import grow_rows
from learning.hardware import to_device
from learning.sampling.prefix_tree import ROOT, PrefixTree

# It stands for a child that a later pass will compute. It is neither a node nor the root.
_FUTURE_CHILD = -2


class StatePool:
    """Holds recurrent states in numbered slots. A slot is a row of each layer's tensors."""

    def __init__(self, tree: PrefixTree, device: torch.device, max_prompt_states: int) -> None:
        self.capacity = 0
        self._tree = tree
        self._device = device
        self._max_prompt_states = max_prompt_states
        self._layers: dict[int, RecurrentState] = {}
        self._free_slots: list[int] = []
        self._slots: dict[int, int] = {}
        """The slot of each node that has a state."""
        self._prompt_nodes: OrderedDict[int, None] = OrderedDict()
        """The ends of prompts and their forks, the least recently used first."""
        self._new_nodes: set[int] = set()
        """The nodes that have got a state since the last `release_old`."""

    def with_missing_ancestors(self, nodes: range) -> list[int]:
        """Return the nodes, after those of their ancestors that must be computed again."""
        missing = set()
        for node in nodes:
            ancestor = self._tree.parents[node]
            while ROOT < ancestor < nodes.start:
                if ancestor in self._slots or ancestor in missing:
                    break
                missing.add(ancestor)
                ancestor = self._tree.parents[ancestor]
        return [*sorted(missing), *nodes]

    def slots_for_step(self, nodes: Sequence[int]) -> list[list[int]]:
        """Return the source and target slots of nodes that each follow a node with a state."""
        sources = [self._source_slot(self._tree.parents[node]) for node in nodes]
        return [sources, self._target_slots(nodes)]

    def plan_pass(self, nodes: list[int], forks: set[int]) -> RecurrencePlan:
        """Plan a pass. `forks` are the parents of all that later passes will begin with."""
        groups = defaultdict[tuple[int, int, bool], list[Segment]](list)
        for segment in self._segments(nodes, forks):
            at_root = segment.parent == ROOT
            groups[segment.level, len(segment.rows), at_root].append(segment)

        batches = []
        for (level, length, at_root), segments in sorted(groups.items()):
            sources = None
            if not at_root:
                source_slots = [self._source_slot(segment.parent) for segment in segments]
                sources = to_device(source_slots, self._device)
            last_nodes = [nodes[segment.rows[-1]] for segment in segments]
            targets = to_device(self._target_slots(last_nodes), self._device)
            batches.append(PlannedBatch(segments, sources, targets))

            # One token after an earlier state is a reply's, and is needed for one step only.
            if length > 1 or level > 0:
                self._prompt_nodes.update(dict.fromkeys(last_nodes))
        return RecurrencePlan.of(batches, self._device, store=self)

    def release_old(self) -> None:
        """Free the states of replies that have gone on or ended, and of the oldest prompts."""
        while len(self._prompt_nodes) > self._max_prompt_states:
            self._prompt_nodes.popitem(last=False)
        unused = self._slots.keys() - self._new_nodes - self._prompt_nodes.keys()
        for node in unused:
            self._free_slots.append(self._slots.pop(node))
        self._new_nodes.clear()

    def read(self, layer: int, sources: Tensor) -> RecurrentState:
        """Return a copy of one layer's states in these slots."""
        pool = self._layers[layer]
        return RecurrentState(
            recent_inputs=pool.recent_inputs.index_select(0, sources),
            memory=pool.memory.index_select(0, sources),
        )

    def write(self, layer: int, targets: Tensor, state: RecurrentState) -> None:
        """Put one layer's states in these slots."""
        if layer not in self._layers:
            # The first states bring the shapes and the dtypes.
            empty = RecurrentState(state.recent_inputs[:0], state.memory[:0])
            self._layers[layer] = self._grow_to_capacity(empty)
        for pool, rows in zip(self._layers[layer], state, strict=True):
            pool.index_copy_(0, targets, rows.to(pool.dtype))

    def _segments(self, nodes: list[int], forks: set[int]) -> list[Segment]:
        """Cut the nodes into segments. An added child makes one end at each of `forks`."""
        parents = [self._tree.parents[node] for node in nodes]
        future_children = [_FUTURE_CHILD] * len(forks)
        segments = []
        for segment in split_into_segments(nodes + future_children, [*parents, *forks]):
            segment.rows = [row for row in segment.rows if row < len(nodes)]
            if segment.rows:
                segments.append(segment)
        return segments

    def _source_slot(self, node: int) -> int:
        if node in self._prompt_nodes:
            self._prompt_nodes.move_to_end(node)
        return self._slots[node]

    def _target_slots(self, nodes: Sequence[int]) -> list[int]:
        """Return the nodes' slots, after giving one to each node that has none."""
        without_slot = set(nodes) - self._slots.keys()
        if len(without_slot) > len(self._free_slots):
            # Twice as many, since the next step needs as many again.
            self._add_slots(2 * len(without_slot) - len(self._free_slots))
        for node in without_slot:
            self._slots[node] = self._free_slots.pop()
        self._new_nodes.update(nodes)
        return [self._slots[node] for node in nodes]

    def _add_slots(self, count: int) -> None:
        self._free_slots += range(self.capacity, self.capacity + count)
        self.capacity += count
        for layer, state in self._layers.items():
            self._layers[layer] = self._grow_to_capacity(state)

    def _grow_to_capacity(self, state: RecurrentState) -> RecurrentState:
        return RecurrentState(
            recent_inputs=grow_rows(state.recent_inputs, self.capacity),
            memory=grow_rows(state.memory, self.capacity),
        )
