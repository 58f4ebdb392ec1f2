"""Runs a growing prefix tree through a model as one sequence. A node's position is its depth."""

import math
from collections import defaultdict
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import AttentionSettings, BlockAttention, TreeLayout
from learning.backends.frozen_matmul import compiles_each_shape, frozen_matmul
from learning.backends.llama.decoder import apply_norm, projections_of, rotary_embedding, run_layer
from learning.backends.llama.projection import Projection
from learning.backends.tensors import grow_rows
from learning.sampling.prefix_tree import PrefixTree

Saving = Literal["nothing", "inputs", "products"]
"""What a pass saves for the gradient.

"inputs" is each layer's input, as in gradient checkpointing. "products" adds the outputs of the
layer's matrix products.
"""

_NODES_PER_PASS = 1024
_ROW_PADDING = 8


class _NodeStore:
    """One row for each computed node, in a tensor that grows."""

    def __init__(self) -> None:
        self.rows = torch.empty(0)

    def write(self, start: int, rows: Tensor) -> Tensor:
        """Write rows from `start` on, and return all rows up to the last of them."""
        end = start + len(rows)
        if end > len(self.rows):
            # The first rows bring the shape and the dtype.
            earlier = self.rows[:start] if start else rows[:0]
            self.rows = grow_rows(earlier, end + end // 2)
        self.rows[start:end] = rows
        return self.rows[:end]


class TreePass:
    """A forward pass with a KV cache, which can also run backward.

    It uses the adapter that is active when it first computes, with the weights of that moment.
    """

    logit_rows = 96

    def __init__(self, model: Any, tree: PrefixTree, saving: Saving = "nothing") -> None:
        self.tree = tree
        self.computed = 0
        self._decoder = model.get_decoder()
        self._head = model.get_output_embeddings().weight
        self._saving = saving
        self._cache = defaultdict[tuple[int, str], _NodeStore](_NodeStore)
        """The keys and the values, by layer."""
        self._saved = defaultdict[tuple[int, str], list[Tensor]](list)
        """What the gradient needs, by layer and name, with a tensor for each `_compute`."""
        self._outputs = _NodeStore()

    @cached_property
    def _projections(self) -> list[dict[str, Projection]]:
        return [projections_of(block) for block in self._decoder.layers]

    @torch.inference_mode()
    def outputs(self, nodes: list[int]) -> Tensor:
        """Return the last layer's hidden states, before the final norm: [nodes, hidden]."""
        passes = math.ceil((len(self.tree) - self.computed) / _NODES_PER_PASS)
        for remaining in range(passes, 0, -1):
            uncomputed = len(self.tree) - self.computed
            self._compute(math.ceil(uncomputed / remaining))
        return self._outputs.rows[nodes]

    def reserve(self, nodes: int) -> None:
        """Do nothing, since the stores grow by themselves."""

    def stop_saving(self) -> None:
        """Drop what was saved for the gradient, and save no more."""
        self._saving = "nothing"
        self._saved.clear()

    def logits(self, nodes: list[int]) -> Tensor:
        """Return the logits of the token after each node: [nodes, vocabulary]."""
        hidden = apply_norm(self._decoder.norm, self.outputs(nodes))
        return frozen_matmul(hidden, self._head)

    def _compute(self, count: int) -> None:
        """Run the next `count` nodes through all layers."""
        tree = self.tree
        start = self.computed
        end = start + count
        nodes = self._padded_nodes(start, end)
        decoding = max(tree.parents[start:end]) < start
        layout = TreeLayout.of(tree)
        attention = BlockAttention(layout, np.array(nodes), self._head, decoding=decoding)
        states = self._decoder.embed_tokens(_select(nodes, tree.tokens))
        rotary = rotary_embedding(self._decoder, _select(nodes, tree.depths))

        def project(layer: int, name: str, inputs: Tensor) -> Tensor:
            output = self._projections[layer][name](inputs)
            # The backward pass never needs the output of a layer's last product.
            if self._saving == "products" and name != "down":
                self._saved[layer, name].append(output[:count])
            return output

        def attend(
            layer: int, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
        ) -> Tensor:
            keys = self._cache[layer, "keys"].write(start, key)
            values = self._cache[layer, "values"].write(start, value)
            return attention(query, keys, values, settings)

        for layer, block in enumerate(self._decoder.layers):
            if self._saving != "nothing":
                self._saved[layer, "inputs"].append(states[:count])
            states = run_layer(
                block,
                states,
                rotary,
                project=partial(project, layer),
                attend=partial(attend, layer),
            )
        self._outputs.write(start, states)
        self.computed += count

    @torch.enable_grad()
    def backward(self, part: PrefixTree, gradient: Tensor) -> None:
        """Add to the adapter's gradients, given the gradient of the outputs of a part of the tree.

        `gradient` is [the part's nodes, hidden]. Only one layer's graph exists at a time.
        """
        padded = self._padded_nodes(0, len(part))
        attention = BlockAttention(TreeLayout.of(part), np.array(padded), self._head)
        rotary = rotary_embedding(self._decoder, _select(padded, part.depths))

        nodes = self.tree.nodes_of(part)
        is_whole_tree = nodes == list(range(self.computed))
        rows = _select(padded, nodes)
        padding = len(rows) - len(part)
        gradient = torch.nn.functional.pad(gradient, (0, 0, 0, padding))

        def saved(layer: int, name: str) -> Tensor:
            """Return what the forward pass saved of the part's nodes, with their padding."""
            pieces = self._saved[layer, name]
            if is_whole_tree:
                # One copy in place of two, which are a tenth of this pass on a CPU.
                last_row = pieces[-1][-1:]
                return torch.cat([*pieces, last_row.expand(padding, -1)])
            return torch.cat(pieces).index_select(0, rows)

        def project(
            layer: int, projections: dict[str, Projection], name: str, inputs: Tensor
        ) -> Tensor:
            if name == "down":
                # Nothing reads this output, since the next layer's gradient is already known.
                return projections[name].differentiable(inputs, torch.zeros_like(gradient))
            saved_output = saved(layer, name) if self._saving == "products" else None
            return projections[name].differentiable(inputs, saved_output)

        for layer, block in reversed(list(enumerate(self._decoder.layers))):
            states = saved(layer, "inputs").requires_grad_(layer > 0)
            project_layer = partial(project, layer, projections_of(block))
            run_layer(block, states, rotary, project_layer, attention).backward(gradient)
            if states.grad is not None:
                gradient = states.grad

    def _padded_nodes(self, start: int, end: int) -> list[int]:
        """Return the nodes, with the last one repeated where that gives a more usual shape."""
        nodes = list(range(start, end))
        if compiles_each_shape(self._head):
            padding = -len(nodes) % _ROW_PADDING
            nodes += [end - 1] * padding
        return nodes


def _select(nodes: list[int], values: list[int]) -> Tensor:
    """Return the value of each of the nodes: [nodes]."""
    return torch.tensor([values[node] for node in nodes])
