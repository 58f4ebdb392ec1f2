"""Linear attention in a prefix tree: each unbranched segment starts from its parent's state.

The model's own mixer runs the segments, in batches, through its usual interface to a cache.
"""

from collections import defaultdict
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
_CHUNK = 64


class RecurrentState(NamedTuple):
    """One layer's state after each of several segments."""

    recent_inputs: Tensor
    """What the short convolution looks back at: [segments, channels, kernel]."""
    memory: Tensor
    """[segments, heads, key width, value width]."""


@dataclass
class Segment:
    parent: int
    """The node before its first one."""
    level: int
    rows: list[int] = field(default_factory=list)
    """Its nodes' positions in the pass."""


@dataclass(frozen=True)
class SegmentBatch:
    rows: Tensor
    """[segments, length]."""
    sources: Any
    """Where its store has the states that it starts from. None at the root."""
    targets: Any
    """Where the states that it ends with go. None where no one needs them."""


class StateStore(Protocol):
    def read(self, layer: int, sources: Any) -> RecurrentState: ...

    def write(self, layer: int, targets: Any, state: RecurrentState) -> None: ...


def share_prompts(first: TokenisedExample, second: TokenisedExample) -> int:
    """Replies share no tokens, since each fork costs a state and a call of every mixer.

    The number is even, so that no segment has one token: kernels for that have no gradient.
    """
    shared = min(share_all(first, second), max(len(first.prompt), len(second.prompt)))
    return shared - shared % 2


def segments_of(nodes: Sequence[int], parents: Sequence[int]) -> list[Segment]:
    """Cut the nodes of a pass, parents first, wherever they fork. `parents` has one for each."""
    children = defaultdict[int, int](int)
    for parent in parents:
        children[parent] += 1
    segments = []
    segment_of: dict[int, Segment] = {}
    for row, (node, parent) in enumerate(zip(nodes, parents, strict=True)):
        segment = segment_of.get(parent)
        if segment is None or children[parent] > 1:
            segment = Segment(parent, level=segment.level + 1 if segment else 0)
            segments.append(segment)
        segment.rows.append(row)
        segment_of[node] = segment
    return segments


@dataclass(frozen=True)
class Recurrence:
    """The order in which a pass's segments go through each mixer."""

    batches: list[SegmentBatch]
    order: Tensor | None
    """For each node, its position among all batches' outputs. None where they are in order."""
    store: StateStore | None = None
    """None where the states are needed only within one layer's pass."""

    @classmethod
    def of(
        cls,
        batches: Sequence[tuple[list[Segment], Any, Any]],
        device: torch.device,
        store: StateStore | None = None,
    ) -> Self:
        """Each batch comes with its sources and targets. Shorter segments are padded."""
        made = []
        order = np.empty(sum(len(own.rows) for batch, *_ in batches for own in batch), np.int64)
        start = 0
        for batch, sources, targets in batches:
            length = max(len(segment.rows) for segment in batch)
            if targets is None:
                length = max(length, 2)
            rows = np.zeros((len(batch), length), dtype=np.int64)
            for own, segment in zip(rows, batch, strict=True):
                own[: len(segment.rows)] = segment.rows
                order[segment.rows] = np.arange(start, start + len(segment.rows))
                start += length
            made.append(SegmentBatch(to_device(rows, device), sources, targets))
        return cls(made, to_device(order, device), store)

    @classmethod
    def for_gradient(cls, tree: PackedTree, device: torch.device) -> Self:
        """Segments with children go by level and length. The leaves follow, by rough length."""
        segments = segments_of(range(len(tree)), tree.parents.tolist())
        forks = {segment.parent for segment in segments}
        grouped = defaultdict[tuple[bool, int, int, bool], list[Segment]](list)
        for segment in segments:
            length = len(segment.rows)
            at_root = segment.parent == ROOT
            if segment.rows[-1] in forks:
                grouped[False, segment.level, length, at_root].append(segment)
            else:
                rough_length = int(np.log(max(length, 16)) / np.log(_LENGTH_RATIO))
                grouped[True, 0, rough_length, at_root].append(segment)
        batches = [
            (
                batch,
                None if at_root else [segment.parent for segment in batch],
                None if are_leaves else [segment.rows[-1] for segment in batch],
            )
            for (are_leaves, _, _, at_root), batch in sorted(grouped.items())
        ]
        return cls.of(batches, device)

    def run(self, mixer: Any, hidden: Tensor) -> Tensor:
        """Map [nodes, hidden] to the mixer's output for each node."""
        store = self.store or _StatesByNode()
        outputs = []
        for batch in self.batches:
            cache = _SegmentCache()
            if batch.sources is not None:
                cache = _SegmentCache(*store.read(mixer.layer_idx, batch.sources))
            inputs = hidden.index_select(0, batch.rows.flatten()).unflatten(0, batch.rows.shape)
            # torch's own delta rule pads each segment to a whole chunk. A GPU's kernels differ.
            options = {"chunk_size": min(inputs.shape[1], _CHUNK)} if inputs.is_cpu else {}
            output = type(mixer).forward(mixer, inputs, cache=cache, **options)
            outputs.append(output.flatten(0, 1))
            if batch.targets is not None:
                store.write(mixer.layer_idx, batch.targets, cache.state)
        return outputs[0] if self.order is None else torch.cat(outputs).index_select(0, self.order)


def run_mixers_by_segment(model: Any) -> None:
    """Let each mixer obey the `tree_recurrence` that a call of the decoder brings."""
    for mixer in recurrent_mixers(model):
        mixer.forward = partial(_mixer_forward, mixer)


def _mixer_forward(
    mixer: Any, hidden_states: Tensor, tree_recurrence: Recurrence | None = None, **kwargs: Any
) -> Any:
    if tree_recurrence is None:
        return type(mixer).forward(mixer, hidden_states, **kwargs)
    return tree_recurrence.run(mixer, hidden_states[0])[None]


class _StatesByNode:
    """Keeps the states in the autograd graph."""

    def __init__(self) -> None:
        self._states: dict[int, tuple[Tensor, Tensor]] = {}

    def read(self, layer: int, sources: list[int]) -> RecurrentState:
        recent_inputs, memories = zip(*(self._states[node] for node in sources), strict=True)
        return RecurrentState(torch.stack(recent_inputs), torch.stack(memories))

    def write(self, layer: int, targets: list[int], state: RecurrentState) -> None:
        states = zip(state.recent_inputs.unbind(), state.memory.unbind(), strict=True)
        self._states.update(zip(targets, states, strict=True))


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
        """Given one, the mixer would update it in place."""

    def update_conv_state(
        self, inputs: Tensor, *_: Any, conv_kernel_size: int, **__: Any
    ) -> Tensor:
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
