"""Runs a growing prefix tree through transformers' model code, with a key-value cache."""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import BlockAttention, Places, Scoring
from learning.backends.general.attention import TreeAttention, run_decoder
from learning.backends.general.recurrent import Recurrence
from learning.backends.general.state_pool import StatePool
from learning.backends.lm_head import LmHead
from learning.backends.lora_linear import Factors, LoraLinear, lora_layers
from learning.backends.tensors import grow_rows
from learning.hardware import to_device
from learning.sampling.prefix_tree import ROOT, PrefixTree

_CAPACITY_STEP = 256
_MOST_GROWTH = 8192
_attention_of_the_pass: ContextVar[TreeAttention] = ContextVar("attention_of_the_pass")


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
    """An operator, so that a compiled layer knows nothing of the cache, nor which layer it is."""
    scoring = Scoring(scale, window, softcap, sinks)
    return _attention_of_the_pass.get()(query, key, value, scoring).contiguous()


@_cached_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty((*query.shape[:2], value.shape[2]))


def _through_the_cache(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
    output: Tensor = _cached_attention(query, key, value, *scoring)
    return output


class ModelPass(ABC):
    """It uses the adapter that is active when it first computes, with its weights of then."""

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
        self._keys: list[Tensor] = []
        self._values: list[Tensor] = []

    @abstractmethod
    def step(self, nodes: list[int]) -> None:
        """Compute nodes that each follow a computed one."""

    @abstractmethod
    def attention_for(self, nodes: list[int], places: Places) -> TreeAttention:
        """Return their attention, which takes the whole cache as its keys and values."""

    @abstractmethod
    def nodes_per_pass(self) -> int: ...

    def reserve(self, nodes: int) -> None:
        if nodes > self.capacity:
            self.capacity = nodes + -nodes % _CAPACITY_STEP
            self._outputs = grow_rows(self._outputs, self.capacity)
            for layers in (self._keys, self._values):
                for layer, rows in enumerate(layers):
                    layers[layer] = grow_rows(rows, self.capacity)

    @torch.no_grad()
    def logits(self, nodes: list[int]) -> Tensor:
        if self.computed < len(self.tree):
            self._catch_up()
        return self.head.logits(self._outputs.index_select(0, to_device(nodes, self.device)))

    def inputs_of(self, nodes: list[int]) -> list[list[int]]:
        """Return the nodes' tokens, their depths, and their rows in the cache."""
        tokens = [self.tree.tokens[node] for node in nodes]
        return [tokens, [self.tree.depths[node] for node in nodes], nodes]

    def run(self, inputs: Tensor, attention: TreeAttention, recurrence: Recurrence | None) -> None:
        """Add to the cache. It never waits for the device, so a CUDA graph can record it."""
        tokens, depths, nodes = inputs
        layers = count()

        def attend(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
            layer = next(layers)
            if layer == len(self._keys):
                self._keys.append(grow_rows(key[:0], self.capacity))
                self._values.append(grow_rows(value[:0], self.capacity))
            keys = self._keys[layer].index_copy_(0, nodes, key)
            return attention(query, keys, self._values[layer].index_copy_(0, nodes, value), scoring)

        earlier = _attention_of_the_pass.set(attend)
        for layer, factors in self._factors.items():
            layer.frozen_factors = factors
        try:
            hidden = run_decoder(self._decoder, tokens, depths, _through_the_cache, recurrence)
        finally:
            for layer in self._factors:
                layer.frozen_factors = None
            _attention_of_the_pass.reset(earlier)
        self._outputs.index_copy_(0, nodes, hidden)

    def run_nodes(self, nodes: list[int], attention: TreeAttention, forks: set[int]) -> None:
        recurrence = self.states.recurrence(nodes, forks) if self.states else None
        self.run(to_device(self.inputs_of(nodes), self.device), attention, recurrence)

    @cached_property
    def _factors(self) -> dict[LoraLinear, Factors]:
        dtype = self.head.weight.dtype
        return {layer: layer.factors(dtype) for layer in lora_layers(self._decoder)}

    def _catch_up(self) -> None:
        if len(self.tree) > self.capacity:
            self.reserve(len(self.tree) + min(len(self.tree) // 2, _MOST_GROWTH))
        new = range(self.computed, len(self.tree))
        nodes = self.states.with_missing_ancestors(new) if self.states else [*new]
        parents = self.tree.parents[self.computed :]
        size = self.nodes_per_pass()
        if len(nodes) == len(new) <= size and min(parents) > ROOT and max(parents) < self.computed:
            self.step(nodes)
        else:
            places = Places.of(self.tree)
            for part in np.array_split(nodes, -(-len(nodes) // size)):
                own = part.tolist()
                forks = self._forks(own, nodes) if self.states else set()
                self.run_nodes(own, self.attention_for(own, places), forks)
        if self.states:
            self.states.release_old()
        self.computed = len(self.tree)

    def _forks(self, part: list[int], nodes: list[int]) -> set[int]:
        """Return the nodes of one pass that a later pass's nodes follow."""
        return {self.tree.parents[node] for node in nodes if node > part[-1]}.intersection(part)


class CpuPass(ModelPass):
    logit_rows = 96

    def nodes_per_pass(self) -> int:
        return 1024

    def step(self, nodes: list[int]) -> None:
        places = Places.of(self.tree)
        attention = BlockAttention(places, np.array(nodes), self.head.weight, decoding=True)
        self.run_nodes(nodes, attention, set())

    def attention_for(self, nodes: list[int], places: Places) -> TreeAttention:
        return BlockAttention(places, np.array(nodes), self.head.weight)
