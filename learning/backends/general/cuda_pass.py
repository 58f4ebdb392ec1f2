"""The cached pass on a GPU. A decoding step sends it a few numbers, and replays one graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import Places, Scoring
from learning.backends.general import kernels
from learning.backends.general.attention import TreeAttention
from learning.backends.general.cached_pass import ModelPass
from learning.backends.general.cuda_graphs import GraphRecorder, StepGraphs
from learning.backends.general.recurrent import Recurrence, SegmentBatch
from learning.backends.general.state_pool import StatePool
from learning.backends.tensors import grow_rows
from learning.hardware import to_device
from learning.sampling.prefix_tree import PrefixTree

_MOST_NODES = 4096
_FEWEST_NODES = 512
# A pass holds a flag for each of its nodes and each node of the tree.
_MOST_FLAGS = 1 << 27
_FEWEST_ROWS = 16
_ROW_STEP = 128


class CudaPass(ModelPass):
    logit_rows = 512

    def __init__(
        self, model: Any, tree: PrefixTree, states: StatePool | None, recorder: GraphRecorder | None
    ) -> None:
        super().__init__(model, tree, states)
        self._graphs = recorder and StepGraphs(recorder)
        self._depths = torch.empty(0, dtype=torch.int64, device=self.device)
        self._visible = torch.empty(0, 0, dtype=torch.bool)
        """The nodes that each node of the last step sees: [rows, capacity]."""
        self._rows: dict[int, int] = {}
        """Each of those nodes' row."""

    def nodes_per_pass(self) -> int:
        return min(max(_MOST_FLAGS // self.capacity, _FEWEST_NODES), _MOST_NODES)

    def reserve(self, nodes: int) -> None:
        super().reserve(nodes)
        if len(self._depths) < self.capacity:
            self._depths = grow_rows(self._depths, self.capacity)
            self._rows = {}

    def attention_for(self, nodes: list[int], places: Places) -> TreeAttention:
        self._depths[: len(self.tree)] = to_device(places.depths, self.device)
        depths = to_device(places.depths[nodes], self.device)
        return _KernelAttention(self._ancestors(nodes, places), depths, self._depths)

    def step(self, nodes: list[int]) -> None:
        if self._graphs:
            # The last node is repeated, so that few shapes occur. It writes the same values again.
            nodes = [*nodes, *nodes[-1:] * (_padded_rows(len(nodes)) - len(nodes))]
        values = self.inputs_of(nodes) + (self.states.for_step(nodes) if self.states else [])
        inputs = to_device(values, self.device)
        parents = [self._rows.get(self.tree.parents[node]) for node in nodes]
        if None in parents:
            self._visible = self._ancestors(nodes, Places.of(self.tree))
        else:
            rows = to_device(np.array(parents), self.device)
            self._visible = self._visible.index_select(0, rows).scatter_(1, inputs[2, :, None], 1)
        self._rows = {node: row for row, node in enumerate(nodes)}
        if self._graphs:
            layout = (self.capacity, self.states and self.states.capacity)
            self._graphs.run(self._run_step, [inputs, self._visible], layout)
        else:
            self._run_step(inputs, self._visible)

    def _run_step(self, inputs: Tensor, visible: Tensor) -> None:
        _, depths, nodes, *slots = inputs
        self._depths.index_copy_(0, nodes, depths)
        recurrence = None
        if self.states:
            rows = torch.arange(len(nodes), device=self.device)[:, None]
            recurrence = Recurrence([SegmentBatch(rows, *slots)], None, self.states)
        self.run(inputs[:3], _KernelAttention(visible, depths, self._depths), recurrence)

    def _ancestors(self, nodes: list[int], places: Places) -> Tensor:
        spans = np.zeros((2, self.capacity), dtype=np.int32)
        spans[:, : len(places.first)] = [places.first, places.last]
        first, last = to_device(spans, self.device).unbind()
        at = to_device(places.first[nodes, None], self.device)
        return (first <= at) & (at < last)


def _padded_rows(rows: int) -> int:
    if rows > _ROW_STEP:
        return rows + -rows % _ROW_STEP
    return max(1 << (rows - 1).bit_length(), _FEWEST_ROWS)


class _KernelAttention:
    """All layers with the same window and shape of heads share their lists of keys."""

    def __init__(self, visible: Tensor, query_depths: Tensor, key_depths: Tensor) -> None:
        self._visible = visible
        self._query_depths = query_depths
        self._key_depths = key_depths
        self._lists: dict[tuple[int | None, int], kernels.KeyLists] = {}

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scoring: Scoring) -> Tensor:
        window = scoring.window
        queries = kernels.queries_in_a_block(query, keys)
        if (window, queries) not in self._lists:
            visible = self._visible
            if window:
                visible = visible & (self._key_depths > self._query_depths[:, None] - window)
            self._lists[window, queries] = kernels.KeyLists.of(visible, queries)
        return kernels.attend(query, keys, values, self._lists[window, queries], scoring)
