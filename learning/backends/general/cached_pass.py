"""Runs a growing prefix tree through transformers' model code, with a key-value cache."""

import math
from abc import ABC, abstractmethod
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import AttentionSettings, BlockAttention, TreeLayout
from learning.backends.general.attention import TreeAttention, run_decoder
from learning.backends.general.recurrent import RecurrencePlan
from learning.backends.general.state_pool import StatePool
from learning.backends.lm_head import LmHead
from learning.backends.lora_linear import Factors, LoraLinear, convert_lora_layers
from learning.backends.tensors import grow_rows, round_up
from learning.hardware import to_device
from learning.sampling.prefix_tree import ROOT, PrefixTree

# The cache grows by half its size, within these limits in nodes.
_CAPACITY_STEP = 256
_MAX_GROWTH = 8192
_current_attention: ContextVar[TreeAttention] = ContextVar("current_attention")


@torch.library.custom_op("tracewheel::cached_attention", mutates_args=())
def _cached_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    window: int | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    """Call the attention of the pass that is running.

    It is an operator, so that a compiled layer knows nothing of the cache, nor which layer it is.
    """
    settings = AttentionSettings(scale, window, softcap, sinks)
    attend = _current_attention.get()
    return attend(query, key, value, settings).contiguous()


@_cached_attention.register_fake
def _output_shape(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    """Tell the compiler the shape of the output: [nodes, heads, value width]."""
    return query.new_empty((*query.shape[:2], value.shape[2]))


def _attend_through_cache(
    query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
) -> Tensor:
    output: Tensor = _cached_attention(query, key, value, *settings)
    return output


class ModelPass(ABC):
    """The part of a cached pass that is the same on a CPU and on a GPU.

    It uses the adapter that is active when it first computes, with the weights of that moment.
    """

    logit_rows: int

    def __init__(self, model: Any, tree: PrefixTree, states: StatePool | None) -> None:
        self.tree = tree
        self.computed = 0
        self.capacity = 0
        self.head = LmHead.of(model)
        self.device = self.head.weight.device
        self.states = states
        self._decoder = model.get_decoder()
        self._outputs = self.head.weight[:0].detach()
        """Each node's last hidden state: [capacity, hidden]."""
        self._keys: list[Tensor] = []
        self._values: list[Tensor] = []
        """Both have a tensor for each layer: [capacity, key heads, width]."""

    @abstractmethod
    def step(self, nodes: list[int]) -> None:
        """Compute nodes that each follow a computed one."""

    @abstractmethod
    def attention_for(self, nodes: list[int], layout: TreeLayout) -> TreeAttention:
        """Return the nodes' attention, which takes the whole cache as its keys and values."""

    @abstractmethod
    def nodes_per_pass(self) -> int:
        """Return the most nodes that may go through the model in one call."""

    def reserve(self, nodes: int) -> None:
        """Grow the cache to hold at least this many nodes."""
        if nodes <= self.capacity:
            return
        self.capacity = round_up(nodes, _CAPACITY_STEP)
        self._outputs = grow_rows(self._outputs, self.capacity)
        # One tensor at a time, so that the old cache and the new one are never both whole.
        for layers in (self._keys, self._values):
            for layer, rows in enumerate(layers):
                layers[layer] = grow_rows(rows, self.capacity)

    @torch.no_grad()
    def logits(self, nodes: list[int]) -> Tensor:
        """Return the logits of the token after each node: [nodes, vocabulary]."""
        if self.computed < len(self.tree):
            self._compute_new_nodes()
        hidden = self._outputs.index_select(0, to_device(nodes, self.device))
        return self.head.logits(hidden)

    def inputs_of(self, nodes: list[int]) -> list[list[int]]:
        """Return the nodes' tokens, their depths, and their rows in the cache."""
        tokens = [self.tree.tokens[node] for node in nodes]
        depths = [self.tree.depths[node] for node in nodes]
        return [tokens, depths, nodes]

    def run(
        self, inputs: Tensor, attention: TreeAttention, recurrence: RecurrencePlan | None
    ) -> None:
        """Add nodes to the cache. `inputs` is [3, nodes], as `inputs_of` gives them.

        It never waits for the device, so a CUDA graph can record it.
        """
        tokens, depths, nodes = inputs
        # Layers attend in order, so counting the calls tells which layer is calling.
        layer_numbers = count()

        def attend(
            query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
        ) -> Tensor:
            layer = next(layer_numbers)
            if layer == len(self._keys):
                self._keys.append(grow_rows(key[:0], self.capacity))
                self._values.append(grow_rows(value[:0], self.capacity))
            keys = self._keys[layer].index_copy_(0, nodes, key)
            values = self._values[layer].index_copy_(0, nodes, value)
            return attention(query, keys, values, settings)

        previous_attention = _current_attention.set(attend)
        for layer, factors in self._factors.items():
            layer.frozen_factors = factors
        try:
            hidden = run_decoder(self._decoder, tokens, depths, _attend_through_cache, recurrence)
        finally:
            for layer in self._factors:
                layer.frozen_factors = None
            _current_attention.reset(previous_attention)
        self._outputs.index_copy_(0, nodes, hidden)

    def run_nodes(self, nodes: list[int], attention: TreeAttention, forks: set[int]) -> None:
        """Add nodes to the cache, and keep the recurrent states of those in `forks`."""
        recurrence = None
        if self.states:
            recurrence = self.states.plan_pass(nodes, forks)
        inputs = to_device(self.inputs_of(nodes), self.device)
        self.run(inputs, attention, recurrence)

    @cached_property
    def _factors(self) -> dict[LoraLinear, Factors]:
        dtype = self.head.weight.dtype
        return {layer: layer.factors(dtype) for layer in convert_lora_layers(self._decoder)}

    def _compute_new_nodes(self) -> None:
        size = len(self.tree)
        if size > self.capacity:
            self.reserve(size + min(size // 2, _MAX_GROWTH))

        new_nodes = range(self.computed, size)
        nodes = self.states.with_missing_ancestors(new_nodes) if self.states else list(new_nodes)
        if len(nodes) == len(new_nodes) and self._is_decoding_step():
            self.step(nodes)
        else:
            self._prefill(nodes)

        if self.states:
            self.states.release_old()
        self.computed = size

    def _is_decoding_step(self) -> bool:
        """Tell whether the new nodes fit in one call, and each follows a computed node."""
        parents = self.tree.parents[self.computed :]
        if len(parents) > self.nodes_per_pass():
            return False
        return min(parents) > ROOT and max(parents) < self.computed

    def _prefill(self, nodes: list[int]) -> None:
        """Compute any nodes, in as few calls of the model as their number allows."""
        layout = TreeLayout.of(self.tree)
        calls = math.ceil(len(nodes) / self.nodes_per_pass())
        for array in np.array_split(nodes, calls):
            part = array.tolist()
            forks = self._forks(part, nodes) if self.states else set()
            self.run_nodes(part, self.attention_for(part, layout), forks)

    def _forks(self, part: list[int], nodes: list[int]) -> set[int]:
        """Return the nodes of one part that the nodes of a later part follow."""
        later_parents = {self.tree.parents[node] for node in nodes if node > part[-1]}
        return later_parents.intersection(part)


class CpuPass(ModelPass):
    """The cached pass on a CPU, which attends block by block."""

    logit_rows = 96

    def nodes_per_pass(self) -> int:
        return 1024

    def step(self, nodes: list[int]) -> None:
        layout = TreeLayout.of(self.tree)
        attention = BlockAttention(layout, np.array(nodes), self.head.weight, decoding=True)
        self.run_nodes(nodes, attention, forks=set())

    def attention_for(self, nodes: list[int], layout: TreeLayout) -> TreeAttention:
        return BlockAttention(layout, np.array(nodes), self.head.weight)
