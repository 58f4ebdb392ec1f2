"""Runs a growing prefix tree through a model as one sequence. A node's position is its depth."""

import math
from collections import defaultdict
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import BlockAttention, Places, Scoring
from learning.backends.frozen_matmul import compiles_each_shape, frozen_matmul
from learning.backends.llama.decoder import normalised, projections_of, rotation, run_layer
from learning.backends.llama.projection import Projection
from learning.backends.tensors import grow_rows
from learning.sampling.prefix_tree import PrefixTree

Keep = Literal["nothing", "inputs", "products"]
"""What is kept for a gradient. "inputs" is gradient checkpointing."""

_NODES_PER_PASS = 1024


class _NodeStore:
    """One row for each computed node, in a tensor that grows."""

    def __init__(self) -> None:
        self.rows = torch.empty(0)

    def write(self, start: int, rows: Tensor) -> Tensor:
        end = start + len(rows)
        if end > len(self.rows):
            # The first rows bring the shape and the dtype.
            earlier = self.rows[:start] if start else rows[:0]
            self.rows = grow_rows(earlier, end + end // 2)
        self.rows[start:end] = rows
        return self.rows[:end]


class TreePass:
    """It uses the adapter that is active when it first computes, with its weights of then."""

    logit_rows = 96

    def __init__(self, model: Any, tree: PrefixTree, keep: Keep = "nothing") -> None:
        self.tree = tree
        self.computed = 0
        self._decoder = model.get_decoder()
        self._head = model.get_output_embeddings().weight
        self._keep = keep
        self._stores = defaultdict[tuple[int, str], _NodeStore](_NodeStore)
        self._kept = defaultdict[tuple[int, str], list[Tensor]](list)
        self._last = _NodeStore()

    @cached_property
    def _projections(self) -> list[dict[str, Projection]]:
        return [projections_of(block) for block in self._decoder.layers]

    @torch.inference_mode()
    def outputs(self, nodes: list[int]) -> Tensor:
        """Of the last layer, before its norm."""
        passes = math.ceil((len(self.tree) - self.computed) / _NODES_PER_PASS)
        for left in range(passes, 0, -1):
            self._compute(math.ceil((len(self.tree) - self.computed) / left))
        return self._last.rows[nodes]

    def reserve(self, nodes: int) -> None:
        pass

    def stop_keeping(self) -> None:
        self._keep = "nothing"
        self._kept.clear()

    def logits(self, nodes: list[int]) -> Tensor:
        return frozen_matmul(normalised(self._decoder.norm, self.outputs(nodes)), self._head)

    def _compute(self, count: int) -> None:
        start = self.computed
        tree = self.tree
        nodes = self._padded(start, start + count)
        decoding = max(tree.parents[start : start + count]) < start
        attention = BlockAttention(Places.of(tree), np.array(nodes), self._head, decoding=decoding)
        states = self._decoder.embed_tokens(_at(nodes, tree.tokens))
        turn = rotation(self._decoder, _at(nodes, tree.depths))

        def project(layer: int, name: str, inputs: Tensor) -> Tensor:
            output = self._projections[layer][name](inputs)
            if self._keep == "products" and name != "down":
                self._kept[layer, name].append(output[:count])
            return output

        def attend(
            layer: int, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring
        ) -> Tensor:
            keys = self._stores[layer, "keys"].write(start, key)
            values = self._stores[layer, "values"].write(start, value)
            return attention(query, keys, values, scoring)

        for layer, block in enumerate(self._decoder.layers):
            if self._keep != "nothing":
                self._kept[layer, "inputs"].append(states[:count])
            states = run_layer(block, states, turn, partial(project, layer), partial(attend, layer))
        self._last.write(start, states)
        self.computed += count

    @torch.enable_grad()
    def backward(self, part: PrefixTree, gradient: Tensor) -> None:
        """Adds to the adapter's gradients, from that of the outputs of a part of the tree.

        Only one layer's graph exists at a time.
        """
        padded = self._padded(0, len(part))
        attention = BlockAttention(Places.of(part), np.array(padded), self._head)
        nodes = self.tree.nodes_of(part)
        is_whole_tree = nodes == list(range(self.computed))
        rows = _at(padded, nodes)
        padding = len(rows) - len(part)
        turn = rotation(self._decoder, _at(padded, part.depths))
        gradient = torch.nn.functional.pad(gradient, (0, 0, 0, padding))

        def kept(layer: int, name: str) -> Tensor:
            pieces = self._kept[layer, name]
            if is_whole_tree:
                # One copy in place of two, which are a tenth of this pass on a CPU.
                return torch.cat([*pieces, pieces[-1][-1:].expand(padding, -1)])
            return torch.cat(pieces).index_select(0, rows)

        def project(layer: int, own: dict[str, Projection], name: str, inputs: Tensor) -> Tensor:
            if name == "down":
                # Its value goes nowhere, since the next layer has had its turn.
                return own[name].differentiable(inputs, torch.zeros_like(gradient))
            known = kept(layer, name) if self._keep == "products" else None
            return own[name].differentiable(inputs, known)

        for layer, block in reversed(list(enumerate(self._decoder.layers))):
            states = kept(layer, "inputs").requires_grad_(layer > 0)
            again = partial(project, layer, projections_of(block))
            run_layer(block, states, turn, again, attention).backward(gradient)
            gradient = gradient if states.grad is None else states.grad

    def _padded(self, start: int, end: int) -> list[int]:
        """Return the nodes, with the last one repeated where that gives a more usual shape."""
        padding = -(end - start) % 8 if compiles_each_shape(self._head) else 0
        return [*range(start, end), *[end - 1] * padding]


def _at(nodes: list[int], values: list[int]) -> Tensor:
    return torch.tensor([values[node] for node in nodes])
