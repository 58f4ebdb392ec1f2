"""Attention in a prefix tree: a node attends to its ancestors.

Queries go in blocks, each with only the keys that it can see, so the cost is not quadratic in the
tree's size.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from learning.rollout.prefix_tree import PrefixTree
from learning.rollout.products import compiles_each_shape

_DECODE_BLOCK, _SMALL_BLOCK, _LARGE_BLOCK, _GPU_BLOCK = 32, 64, 256, 1024
_MOST_UNFUSED_KEYS = 2560
_WORTH_GATHERING = 0.7


class _Block:
    def __init__(
        self, queries: NDArray[np.intp], places: tuple[NDArray[np.int32], ...], like: Tensor
    ) -> None:
        first, last, depths = places
        at, end = first[queries, None], queries[-1] + 1
        visible = (first[:end] <= at) & (at < last[:end])
        keys, self._gather = np.arange(end), None
        seen = np.flatnonzero(visible.any(axis=0))
        self._unfused = like.is_cpu and len(queries) <= _DECODE_BLOCK
        if like.is_cpu and like.dtype == torch.bfloat16:
            self._unfused |= len(seen) <= _MOST_UNFUSED_KEYS
            keys = np.pad(seen, (0, -len(seen) % 32))
            visible = visible[:, keys] & (np.arange(len(keys)) < len(seen))
            self._gather = torch.from_numpy(keys)
        elif len(seen) < _WORTH_GATHERING * end:
            keys, visible = seen, visible[:, seen]
            self._gather = torch.from_numpy(keys).to(like.device)
        self._visible, self._depths = visible, (depths[queries, None], depths[keys])
        self._masks: dict[int | None, Tensor] = {}

    def _mask(self, window: int | None, like: Tensor) -> Tensor:
        """Additive, [queries, keys]."""
        if window not in self._masks:
            visible = self._visible
            if window:
                visible = visible & (self._depths[0] - self._depths[1] < window)
            hidden = torch.from_numpy(~visible).to(like.device)
            self._masks[window] = like.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)
        return self._masks[window]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        mask = self._mask(window, query)
        key, value = (
            it[: mask.shape[1]] if self._gather is None else it.index_select(0, self._gather)
            for it in (key, value)
        )
        key, value = key.transpose(0, 1), value.transpose(0, 1)
        # [key heads, queries to a key head, nodes, width]
        query = query.unflatten(1, (len(key), -1)).permute(1, 2, 0, 3)
        if self._unfused:
            # Faster than torch's fused CPU kernel for few queries, and in bfloat16.
            scores = query.flatten(1, 2) @ key.mT
            scaled = mask.add(scores.unflatten(1, query.shape[1:3]), alpha=key.shape[-1] ** -0.5)
            output = (scaled.softmax(-1).flatten(1, 2) @ value).view(query.shape)
        else:
            # Expanded, since CUDA's fused kernel for masks wants as many key heads as query heads.
            key, value = (it[:, None].expand(-1, query.shape[1], -1, -1) for it in (key, value))
            output = scaled_dot_product_attention(query, key, value, mask)
        return output.permute(2, 0, 1, 3).flatten(1)


class AttentionPlan:
    """For the queries `start..end`. All layers share it."""

    def __init__(self, tree: PrefixTree, start: int, end: int, like: Tensor) -> None:
        padding = -(end - start) % 8 if compiles_each_shape(like) else 0
        self.nodes = np.minimum(np.arange(start, end + padding), end - 1)
        if not like.is_cpu:
            self._size = _GPU_BLOCK
        elif max(tree.parents[start:end]) < start:
            # While decoding, each query brings a path of its own, so small blocks see fewer keys.
            self._size = _DECODE_BLOCK
        else:
            self._size = _LARGE_BLOCK if max(tree.depths[start:end]) > 512 else _SMALL_BLOCK
        places = (*tree.spans(), np.array(tree.depths, dtype=np.int32))
        starts = range(0, len(self.nodes), self._size)
        self._blocks = [_Block(self.nodes[at : at + self._size], places, like) for at in starts]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, window: int | None) -> Tensor:
        """`key` and `value` are those of every node before `end`."""
        parts = zip(self._blocks, query.split(self._size), strict=True)
        return torch.cat([block.attend(part, key, value, window) for block, part in parts])
