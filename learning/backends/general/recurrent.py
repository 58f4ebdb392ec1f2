"""Linear attention in a prefix tree: each unbranched segment starts from its parent's state.

The model's own mixer runs the segments, in batches, through its usual interface to a cache.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from learning.backends.footprint import recurrent_mixers
from learning.backends.packing import PackedTree, share_all
from learning.backends.protocol import TokenisedExample
from learning.hardware import to_device
from learning.sampling.prefix_tree import ROOT

# Leaves are padded to their batch's longest, so a batch holds only lengths within this ratio.
_LENGTH_RATIO = 1.5
# Leaves up to this length all go in one batch.
_SHORT_LEAF = 16
# The delta rule's chunk, in tokens.
_CHUNK = 64


class RecurrentState(NamedTuple):
    """One layer's state after each of several segments."""

    recent_inputs: Tensor
    """What the short convolution looks back at: [segments, channels, kernel]."""
    memory: Tensor
    """[segments, heads, key width, value width]."""


@dataclass
class Segment:
    """A run of nodes with no fork in it."""

    parent: int
    """The node before its first one."""
    level: int
    """How many segments of the same pass lie above it."""
    rows: list[int] = field(default_factory=list)
    """Its nodes' positions in the pass."""


@dataclass(frozen=True)
class SegmentBatch:
    """Segments that go through a mixer in one call."""

    rows: Tensor
    """Their nodes' positions in the pass: [segments, length]."""
    sources: Any
    """Where its store has the states that it starts from. None at the root."""
    targets: Any
    """Where the states that it ends with go. None where no one needs them."""


class PlannedBatch(NamedTuple):
    """A `SegmentBatch` before its rows are padded and sent to the device."""

    segments: list[Segment]
    sources: Any
    targets: Any


class StateStore(Protocol):
    """Holds the states that segments end with, for the segments that follow them."""

    def read(self, layer: int, sources: Any) -> RecurrentState: ...

    def write(self, layer: int, targets: Any, state: RecurrentState) -> None: ...


def share_prompts(first: TokenisedExample, second: TokenisedExample) -> int:
    """Count the first tokens that two examples share, within their prompts only.

    Replies share no tokens, since each fork costs a state and a call of every mixer.
    The number is even, so that no segment has one token: kernels for that have no gradient.
    """
    longer_prompt = max(len(first.prompt), len(second.prompt))
    shared = min(share_all(first, second), longer_prompt)
    return shared - shared % 2


def split_into_segments(nodes: Sequence[int], parents: Sequence[int]) -> list[Segment]:
    """Cut the nodes of a pass, parents first, wherever they fork. `parents` has one for each."""
    children = Counter(parents)
    segments = []
    segment_of: dict[int, Segment] = {}
    for row, (node, parent) in enumerate(zip(nodes, parents, strict=True)):
        segment = segment_of.get(parent)
        if segment is None or children[parent] > 1:
            level = segment.level + 1 if segment else 0
            segment = Segment(parent, level)
            segments.append(segment)
        segment.rows.append(row)
        segment_of[node] = segment
    return segments


@dataclass(frozen=True)
class RecurrencePlan:
    """The order in which a pass's segments go through each mixer."""

    batches: list[SegmentBatch]
    order: Tensor | None
    """For each node, its position among all batches' outputs. None where they are in order."""
    store: StateStore | None = None
    """None where the states are needed only within one layer's pass."""

    @classmethod
    def of(
        cls,
        batches: Sequence[PlannedBatch],
        device: torch.device,
        store: StateStore | None = None,
    ) -> Self:
        """Plan to run these batches in order. A batch's shorter segments are padded."""
        node_count = sum(len(segment.rows) for batch in batches for segment in batch.segments)
        order = np.empty(node_count, np.int64)
        padded_batches = []
        start = 0
        for segments, sources, targets in batches:
            length = max(len(segment.rows) for segment in segments)
            if targets is None:
                # Kernels for a single token have no gradient.
                length = max(length, 2)

            rows = np.zeros((len(segments), length), dtype=np.int64)
            for padded_row, segment in zip(rows, segments, strict=True):
                size = len(segment.rows)
                padded_row[:size] = segment.rows
                order[segment.rows] = np.arange(start, start + size)
                start += length
            padded_batches.append(SegmentBatch(to_device(rows, device), sources, targets))
        return cls(padded_batches, to_device(order, device), store)

    @classmethod
    def for_gradient(cls, tree: PackedTree, device: torch.device) -> Self:
        """Plan a gradient pass.

        Segments with children are batched by level and exact length, since padding would change
        the states that they end with. The leaves follow, batched by rough length.
        """
        segments = split_into_segments(range(len(tree)), tree.parents.tolist())
        forks = {segment.parent for segment in segments}
        groups = defaultdict[_GroupKey, list[Segment]](list)
        for segment in segments:
            length = len(segment.rows)
            at_root = segment.parent == ROOT
            if segment.rows[-1] in forks:
                key = _GroupKey(is_leaf=False, level=segment.level, length=length, at_root=at_root)
            else:
                rough_length = int(np.log(max(length, _SHORT_LEAF)) / np.log(_LENGTH_RATIO))
                key = _GroupKey(is_leaf=True, level=0, length=rough_length, at_root=at_root)
            groups[key].append(segment)

        batches = []
        for key, group in sorted(groups.items()):
            sources = None if key.at_root else [segment.parent for segment in group]
            targets = None if key.is_leaf else [segment.rows[-1] for segment in group]
            batches.append(PlannedBatch(group, sources, targets))
        return cls.of(batches, device)

    def run(self, mixer: Any, hidden: Tensor) -> Tensor:
        """Map [nodes, hidden] to the mixer's output for each node."""
        store = self.store or _StatesByNode()
        outputs: list[Tensor] = []
        for batch in self.batches:
            cache = _SegmentCache()
            if batch.sources is not None:
                cache.recent_inputs, cache.memory = store.read(mixer.layer_idx, batch.sources)

            # [segments, length, hidden]
            inputs = hidden.index_select(0, batch.rows.flatten()).unflatten(0, batch.rows.shape)
            options = {}
            if inputs.is_cpu:
                # torch's own delta rule pads each segment to a whole chunk. A GPU's kernels differ.
                options["chunk_size"] = min(inputs.shape[1], _CHUNK)
            output = type(mixer).forward(mixer, inputs, cache=cache, **options)
            outputs.append(output.flatten(0, 1))

            if batch.targets is not None:
                store.write(mixer.layer_idx, batch.targets, cache.state)

        if self.order is None:
            return outputs[0]
        return torch.cat(outputs).index_select(0, self.order)


class _GroupKey(NamedTuple):
    """What a batch's segments have in common. Sorting by it puts parents before children."""

    is_leaf: bool
    level: int
    length: int
    at_root: bool


def run_mixers_by_segment(model: Any) -> None:
    """Let each mixer obey the `tree_recurrence` that a call of the decoder brings."""
    for mixer in recurrent_mixers(model):
        mixer.forward = partial(_mixer_forward, mixer)


def _mixer_forward(
    mixer: Any, hidden_states: Tensor, tree_recurrence: RecurrencePlan | None = None, **kwargs: Any
) -> Any:
    if tree_recurrence is None:
        return type(mixer).forward(mixer, hidden_states, **kwargs)
    return tree_recurrence.run(mixer, hidden_states[0])[None]


class _StatesByNode:
    """Keeps one layer's states in the autograd graph, for a gradient pass."""

    def __init__(self) -> None:
        self._states: dict[int, RecurrentState] = {}

    def read(self, layer: int, sources: list[int]) -> RecurrentState:
        recent_inputs = [self._states[node].recent_inputs for node in sources]
        memories = [self._states[node].memory for node in sources]
        return RecurrentState(torch.stack(recent_inputs), torch.stack(memories))

    def write(self, layer: int, targets: list[int], state: RecurrentState) -> None:
        rows = zip(targets, state.recent_inputs.unbind(), state.memory.unbind(), strict=True)
        for node, recent_inputs, memory in rows:
            self._states[node] = RecurrentState(recent_inputs, memory)


@dataclass
class _SegmentCache:
    """The part of transformers' Cache that a mixer calls. It changes no tensor in place."""

    recent_inputs: Tensor | None = None
    memory: Tensor | None = None

    @property
    def state(self) -> RecurrentState:
        assert self.recent_inputs is not None
        assert self.memory is not None
        return RecurrentState(self.recent_inputs, self.memory)

    def get_conv_state(self, *_: Any, **__: Any) -> None:
        """Return None, since the mixer would update a state in place if it got one."""

    def update_conv_state(
        self, inputs: Tensor, *_: Any, conv_kernel_size: int, **__: Any
    ) -> Tensor:
        """Return the inputs, [segments, channels, length], after those that came before them."""
        if self.recent_inputs is None:
            whole = pad(inputs, (conv_kernel_size, 0))
        else:
            whole = torch.cat([self.recent_inputs, inputs], -1)
        self.recent_inputs = whole[..., -conv_kernel_size:]
        return whole

    def get_recurrent_state(self, *_: Any, **__: Any) -> Tensor | None:
        return self.memory

    def update_recurrent_state(self, memory: Tensor, *_: Any, **__: Any) -> None:
        self.memory = memory

    def get_recurrent_states_to_keep(self, *_: Any) -> int:
        return 0
