"""The cached pass on a GPU. A decoding step sends it a few numbers, and replays one graph."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import AttentionSettings, TreeLayout
from learning.backends.general import kernels
from learning.backends.general.attention import TreeAttention
from learning.backends.general.cached_pass import ModelPass
from learning.backends.general.cuda_graphs import GraphRecorder, StepGraphs
from learning.backends.general.recurrent import RecurrencePlan, SegmentBatch
from learning.backends.general.state_pool import StatePool
from learning.backends.tensors import grow_rows, round_up
from learning.hardware import to_device
from learning.sampling.prefix_tree import PrefixTree

# The nodes in one call of the model.
_MAX_NODES = 4096
_MIN_NODES = 512
# A pass holds a flag for each of its nodes and each node of the tree.
_MAX_FLAGS = 1 << 27
# A step's rows are padded to a power of two, or beyond this step to a multiple of it.
_MIN_ROWS = 16
_ROW_STEP = 128


class CudaPass(ModelPass):
    """Attends with our Triton kernel, and keeps on the device which nodes each reply sees."""

    logit_rows = 512

    def __init__(
        self, model: Any, tree: PrefixTree, states: StatePool | None, recorder: GraphRecorder | None
    ) -> None:
        super().__init__(model, tree, states)
        self._graphs = StepGraphs(recorder) if recorder else None
        self._depths = torch.empty(0, dtype=torch.int64, device=self.device)
        """Each node's depth: [capacity]."""
        self._visible = torch.empty(0, 0, dtype=torch.bool)
        """The nodes that each node of the last step sees: [rows, capacity]."""
        self._rows: dict[int, int] = {}
        """For each node of the last step, its row in `_visible`."""

    def nodes_per_pass(self) -> int:
        fitting = _MAX_FLAGS // self.capacity
        return min(max(fitting, _MIN_NODES), _MAX_NODES)

    def reserve(self, nodes: int) -> None:
        super().reserve(nodes)
        if len(self._depths) < self.capacity:
            self._depths = grow_rows(self._depths, self.capacity)
            # The rows of `_visible` are too short for the larger cache.
            self._rows = {}

    def attention_for(self, nodes: list[int], layout: TreeLayout) -> TreeAttention:
        self._depths[: len(self.tree)] = to_device(layout.depths, self.device)
        query_depths = to_device(layout.depths[nodes], self.device)
        visible = self._visibility(nodes, layout)
        return _KernelAttention(visible, query_depths, self._depths)

    def step(self, nodes: list[int]) -> None:
        if self._graphs:
            # The last node is repeated, so that few shapes occur. It writes the same values again.
            padding = _padded_rows(len(nodes)) - len(nodes)
            nodes = nodes + nodes[-1:] * padding

        values = self.inputs_of(nodes)
        if self.states:
            values += self.states.slots_for_step(nodes)
        inputs = to_device(values, self.device)

        parent_rows = [self._rows.get(self.tree.parents[node]) for node in nodes]
        if None in parent_rows:
            self._visible = self._visibility(nodes, TreeLayout.of(self.tree))
        else:
            # A node sees what its parent saw, and itself.
            rows = to_device(np.array(parent_rows), self.device)
            inherited = self._visible.index_select(0, rows)
            self._visible = inherited.scatter_(1, inputs[2, :, None], 1)
        self._rows = {node: row for row, node in enumerate(nodes)}

        if self._graphs:
            state_capacity = self.states.capacity if self.states else None
            cache_layout = (self.capacity, state_capacity)
            self._graphs.run(self._run_step, [inputs, self._visible], cache_layout)
        else:
            self._run_step(inputs, self._visible)

    def _run_step(self, inputs: Tensor, visible: Tensor) -> None:
        """Do the part of a step that a graph records.

        `inputs` has rows of tokens, depths and nodes. With linear attention, two more rows have
        the slots that the states are read from and written to.
        """
        _, depths, nodes, *slots = inputs
        self._depths.index_copy_(0, nodes, depths)

        recurrence = None
        if self.states:
            # Each node is a segment of its own.
            rows = torch.arange(len(nodes), device=self.device)[:, None]
            sources, targets = slots
            batch = SegmentBatch(rows, sources, targets)
            recurrence = RecurrencePlan([batch], order=None, store=self.states)

        attention = _KernelAttention(visible, depths, self._depths)
        self.run(inputs[:3], attention, recurrence)

    def _visibility(self, nodes: list[int], layout: TreeLayout) -> Tensor:
        """Return flags for each node itself and for its ancestors: [nodes, capacity]."""
        spans = np.zeros((2, self.capacity), dtype=np.int32)
        spans[:, : len(layout.first)] = [layout.first, layout.last]
        first, last = to_device(spans, self.device).unbind()
        positions = to_device(layout.first[nodes, None], self.device)
        return (first <= positions) & (positions < last)


def _padded_rows(rows: int) -> int:
    if rows > _ROW_STEP:
        return round_up(rows, _ROW_STEP)
    power_of_two = 1 << (rows - 1).bit_length()
    return max(power_of_two, _MIN_ROWS)


class _KernelAttention:
    """One call's attention. Layers with the same window and heads share their lists of keys."""

    def __init__(self, visible: Tensor, query_depths: Tensor, key_depths: Tensor) -> None:
        self._visible = visible
        self._query_depths = query_depths
        self._key_depths = key_depths
        self._key_lists: dict[tuple[int | None, int], kernels.KeyLists] = {}

    def __call__(
        self, query: Tensor, keys: Tensor, values: Tensor, settings: AttentionSettings
    ) -> Tensor:
        window = settings.window
        queries = kernels.queries_per_block(query, keys)
        if (window, queries) not in self._key_lists:
            visible = self._visible
            if window:
                visible = visible & (self._key_depths > self._query_depths[:, None] - window)
            self._key_lists[window, queries] = kernels.KeyLists.of(visible, queries)

        key_lists = self._key_lists[window, queries]
        return kernels.attend(query, keys, values, key_lists, settings)
