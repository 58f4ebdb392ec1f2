"""Attention in a prefix tree on a CPU: a node attends to its ancestors.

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

_DECODE_BLOCK = 32
_SMALL_BLOCK = 64
_LARGE_BLOCK = 256
_MOST_UNFUSED_KEYS = 2560
_WORTH_GATHERING = 0.7


class Scoring(NamedTuple):
    """How one layer scores its keys."""

    scale: float
    window: int | None = None
    softcap: float | None = None
    sinks: Tensor | None = None
    """For each head, the score of a key that has no value, as in gpt-oss."""


@dataclass(frozen=True)
class Places:
    """Node a is node b or its ancestor if `first[a] <= first[b] < last[a]`."""

    first: Indices
    last: Indices
    depths: Indices

    @classmethod
    def of(cls, tree: PrefixTree) -> Self:
        return cls(*tree.spans(), np.array(tree.depths, dtype=np.int32))


class _Block:
    def __init__(self, queries: Indices, places: Places, like: Tensor) -> None:
        at = places.first[queries, None]
        end = queries[-1] + 1
        visible = (places.first[:end] <= at) & (at < places.last[:end])
        keys = np.arange(end)
        seen = np.flatnonzero(visible.any(axis=0))
        self._gather = None
        self._unfused = len(queries) <= _DECODE_BLOCK
        if like.is_cpu and like.dtype == torch.bfloat16:
            self._unfused |= len(seen) <= _MOST_UNFUSED_KEYS
            keys = np.pad(seen, (0, -len(seen) % 32))
            visible = visible[:, keys] & (np.arange(len(keys)) < len(seen))
            self._gather = torch.from_numpy(keys)
        elif len(seen) < _WORTH_GATHERING * end:
            keys = seen
            visible = visible[:, seen]
            self._gather = torch.from_numpy(keys).to(like.device)
        self._visible = visible
        self._query_depths = places.depths[queries, None]
        self._key_depths = places.depths[keys]
        self._masks: dict[int | None, Tensor] = {}

    def _mask(self, window: int | None, like: Tensor) -> Tensor:
        """Return the additive mask, [queries, keys]."""
        if window not in self._masks:
            visible = self._visible
            if window:
                visible = visible & (self._query_depths - self._key_depths < window)
            hidden = torch.from_numpy(~visible).to(like.device)
            self._masks[window] = like.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)
        return self._masks[window]

    def _seen(self, rows: Tensor) -> Tensor:
        """Return this block's keys or values, [key heads, keys, width]."""
        if self._gather is None:
            return rows[: len(self._key_depths)].transpose(0, 1)
        return rows.index_select(0, self._gather).transpose(0, 1)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        mask = self._mask(scoring.window, query)
        key = self._seen(key)
        value = self._seen(value)
        # [key heads, queries to a key head, nodes, width]
        query = query.unflatten(1, (len(key), -1)).permute(1, 2, 0, 3)
        if self._unfused or scoring.softcap or scoring.sinks is not None:
            # Faster than torch's fused kernel for few queries, and in bfloat16.
            scores = (query.flatten(1, 2) @ key.mT).unflatten(1, query.shape[1:3])
            shares = _shares(scores, mask, scoring)
            output = (shares.flatten(1, 2) @ value).unflatten(1, query.shape[1:3])
        else:
            key = key[:, None].expand(-1, query.shape[1], -1, -1)
            value = value[:, None].expand(-1, query.shape[1], -1, -1)
            output = scaled_dot_product_attention(query, key, value, mask, scale=scoring.scale)
        by_node: Tensor = output.permute(2, 0, 1, 3).flatten(1, 2)
        return by_node


def _shares(scores: Tensor, mask: Tensor, scoring: Scoring) -> Tensor:
    if scoring.softcap:
        capped = (scores * (scoring.scale / scoring.softcap)).tanh()
        scores = mask.add(capped, alpha=scoring.softcap)
    else:
        scores = mask.add(scores, alpha=scoring.scale)
    if scoring.sinks is None:
        return scores.softmax(-1)
    sinks = scoring.sinks.view(*scores.shape[:2], 1, 1).expand(*scores.shape[:3], 1)
    return torch.cat([scores, sinks.to(scores.dtype)], -1).softmax(-1)[..., :-1]


class BlockAttention:
    """Attention for some of a tree's nodes, in ascending order. All layers share it."""

    def __init__(
        self, places: Places, nodes: Indices, like: Tensor, *, decoding: bool = False
    ) -> None:
        if decoding:
            # Each query brings a path of its own, so small blocks see fewer keys.
            self._size = _DECODE_BLOCK
        else:
            self._size = _LARGE_BLOCK if places.depths[nodes].max() > 512 else _SMALL_BLOCK
        starts = range(0, len(nodes), self._size)
        self._blocks = [_Block(nodes[start : start + self._size], places, like) for start in starts]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        """All are [nodes, heads, width]. `key` and `value` have a row for every earlier node."""
        parts = zip(self._blocks, query.split(self._size), strict=True)
        return torch.cat([block.attend(part, key, value, scoring) for block, part in parts])
