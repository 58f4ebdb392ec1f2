"""Attention in a prefix tree on a CPU: a node attends to itself and its ancestors.

Queries go in blocks, each with only the keys that it can see, so the cost is not quadratic in the
tree's size.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from learning.sampling.prefix_tree import PrefixTree

Indices = NDArray[np.signedinteger]

# The numbers of queries in a block.
_DECODE_BLOCK = 32
_SMALL_BLOCK = 64
_LARGE_BLOCK = 256
# A tree that is deeper than this takes large blocks.
_MAX_SMALL_BLOCK_DEPTH = 512
_MAX_UNFUSED_KEYS = 2560
# In bfloat16, oneDNN compiles a kernel for each shape, so keys are padded to a multiple of this.
_KEY_PADDING = 32
# Copying the visible keys pays only if they are fewer than this share of all keys.
_MAX_GATHERED_SHARE = 0.7


class AttentionSettings(NamedTuple):
    """How one layer scores its keys."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None
    """For each head, the score of a key that has no value, as in gpt-oss: [heads]."""


@dataclass(frozen=True)
class TreeLayout:
    """Each node's span in depth-first order, and its depth. All arrays are [nodes].

    Node `a` is node `b` or its ancestor if `first[a] <= first[b] < last[a]`.
    """

    first: Indices
    last: Indices
    depths: Indices

    @classmethod
    def of(cls, tree: PrefixTree) -> Self:
        first, last = tree.spans()
        depths = np.array(tree.depths, dtype=np.int32)
        return cls(first, last, depths)


class BlockAttention:
    """Attention for some of a tree's nodes, in ascending order. All layers share it."""

    def __init__(
        self, layout: TreeLayout, nodes: Indices, like: Tensor, *, decoding: bool = False
    ) -> None:
        """Plan the blocks. `like` is any tensor with the model's device and dtype."""
        if decoding:
            # Each query brings a path of its own, so small blocks see fewer keys.
            self._block_size = _DECODE_BLOCK
        elif layout.depths[nodes].max() > _MAX_SMALL_BLOCK_DEPTH:
            self._block_size = _LARGE_BLOCK
        else:
            self._block_size = _SMALL_BLOCK

        self._blocks = []
        for start in range(0, len(nodes), self._block_size):
            queries = nodes[start : start + self._block_size]
            self._blocks.append(_Block(queries, layout, like))

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
    ) -> Tensor:
        """Return the attention's output. All tensors are [nodes, heads, width].

        `key` and `value` also have a row for every earlier node.
        """
        block_queries = query.split(self._block_size)
        outputs = [
            block.attend(block_query, key, value, settings)
            for block, block_query in zip(self._blocks, block_queries, strict=True)
        ]
        return torch.cat(outputs)


class _Block:
    """Neighbouring queries, with the keys that any of them sees."""

    def __init__(self, queries: Indices, layout: TreeLayout, like: Tensor) -> None:
        # Parents come before their children, so no later node can be visible.
        end = queries[-1] + 1
        positions = layout.first[queries, None]
        visible = (layout.first[:end] <= positions) & (positions < layout.last[:end])
        visible_keys = np.flatnonzero(visible.any(axis=0))

        keys = np.arange(end)
        self._key_index = None
        # Plain products are faster than torch's fused kernel for few queries, and in bfloat16.
        self._unfused = len(queries) <= _DECODE_BLOCK
        if like.is_cpu and like.dtype == torch.bfloat16:
            if len(visible_keys) <= _MAX_UNFUSED_KEYS:
                self._unfused = True
            padding = -len(visible_keys) % _KEY_PADDING
            keys = np.pad(visible_keys, (0, padding))
            is_real = np.arange(len(keys)) < len(visible_keys)
            visible = visible[:, keys] & is_real
            self._key_index = torch.from_numpy(keys)
        elif len(visible_keys) < _MAX_GATHERED_SHARE * end:
            keys = visible_keys
            visible = visible[:, keys]
            self._key_index = torch.from_numpy(keys).to(like.device)

        self._visible = visible
        self._query_depths = layout.depths[queries, None]
        self._key_depths = layout.depths[keys]
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
    ) -> Tensor:
        """Return the output for this block's queries: [queries, heads, width]."""
        mask = self._mask(settings.window, query)
        key = self._select_keys(key)
        value = self._select_keys(value)
        # [key heads, query heads to a key head, queries, width]
        query = query.unflatten(1, (len(key), -1)).permute(1, 2, 0, 3)

        if self._unfused or settings.softcap or settings.sinks is not None:
            group_shape = query.shape[1:3]
            scores = query.flatten(1, 2) @ key.mT
            weights = _attention_weights(scores.unflatten(1, group_shape), mask, settings)
            output = (weights.flatten(1, 2) @ value).unflatten(1, group_shape)
        else:
            group_size = query.shape[1]
            key = key[:, None].expand(-1, group_size, -1, -1)
            value = value[:, None].expand(-1, group_size, -1, -1)
            output = scaled_dot_product_attention(query, key, value, mask, scale=settings.scale)

        by_node: Tensor = output.permute(2, 0, 1, 3).flatten(1, 2)
        return by_node

    def _mask(self, window: int | None, like: Tensor) -> Tensor:
        """Return the additive mask: [queries, keys]."""
        if window not in self._masks:
            visible = self._visible
            if window:
                distances = self._query_depths - self._key_depths
                visible = visible & (distances < window)
            hidden = torch.from_numpy(~visible).to(like.device)
            mask = like.new_zeros(hidden.shape)
            self._masks[window] = mask.masked_fill_(hidden, -math.inf)
        return self._masks[window]

    def _select_keys(self, rows: Tensor) -> Tensor:
        """Return this block's part of all keys or values: [key heads, keys, width]."""
        if self._key_index is None:
            selected = rows[: len(self._key_depths)]
        else:
            selected = rows.index_select(0, self._key_index)
        return selected.transpose(0, 1)


def _attention_weights(scores: Tensor, mask: Tensor, settings: AttentionSettings) -> Tensor:
    """Scale, cap and mask the scores, and return their softmax.

    Both are [key heads, query heads to a key head, queries, keys].
    """
    if settings.softcap:
        capped = (scores * (settings.scale / settings.softcap)).tanh()
        scores = mask.add(capped, alpha=settings.softcap)
    else:
        scores = mask.add(scores, alpha=settings.scale)
    if settings.sinks is None:
        return scores.softmax(-1)

    # A sink is one more key in the softmax, whose weight is then dropped.
    key_heads, group_size, queries, _ = scores.shape
    sinks = settings.sinks.view(key_heads, group_size, 1, 1)
    sinks = sinks.expand(key_heads, group_size, queries, 1)
    with_sinks = torch.cat([scores, sinks.to(scores.dtype)], -1)
    return with_sinks.softmax(-1)[..., :-1]
