"""Runs a prefix tree through a transformers model as one sequence.

A node's position is its depth, and it attends to its ancestors. Queries go in blocks, each of
which gathers only the keys that it can see, so the cost is not quadratic in the tree's size.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from learning.training.prefix_tree import PrefixTree

TREE_ATTENTION = "prefix_tree"
ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3")
_BLOCK, _DECODE_BLOCK = 64, 16
_MOST_UNFUSED_KEYS = 768


class NodeStore:
    """One row for each computed node, in a tensor that grows."""

    def __init__(self) -> None:
        self.rows = torch.empty(0)

    def write(self, start: int, rows: Tensor) -> Tensor:
        end = start + len(rows)
        if end > len(self.rows):
            grown = rows.new_empty((end + end // 2, *rows.shape[1:]))
            if start:
                grown[:start] = self.rows[:start]
            self.rows = grown
        self.rows[start:end] = rows
        return self.rows[:end]


KeyValueCache = dict[int, tuple[NodeStore, NodeStore]]


def _round_up(count: int, step: int) -> int:
    """oneDNN compiles a kernel for each new shape, so padding to a few shapes pays."""
    return math.ceil(count / step) * step


class _Plan:
    """Which keys each block of the queries `start..end` sees. All layers share it."""

    def __init__(self, tree: PrefixTree, start: int, end: int, cache: KeyValueCache | None) -> None:
        self.start, self.cache = start, cache
        # Every block copies its ancestors' keys, so deep trees get larger blocks.
        # While decoding, each query brings a path of its own, so small blocks see fewer keys.
        decoding = max(tree.parents[start:end]) < start
        largest = max(_DECODE_BLOCK if decoding else _BLOCK, max(tree.depths[start:end]) // 8)
        blocks = math.ceil((end - start) / largest)
        size = _round_up(math.ceil((end - start) / blocks), 8)
        self.nodes = np.minimum(np.arange(start, start + blocks * size), end - 1)
        queries = self.nodes.reshape(blocks, size)

        first, last = tree.spans()
        seen = []
        for block in queries:
            at = first[block, None]
            seen.append(np.flatnonzero(((first[:end] <= at) & (at < last[:end])).any(axis=0)))
        keys = np.zeros((blocks, _round_up(max(map(len, seen)), 32)), dtype=np.int64)
        real = np.zeros(keys.shape, dtype=bool)
        for row, nodes in enumerate(seen):
            keys[row, : len(nodes)], real[row, : len(nodes)] = nodes, True

        at = first[queries][:, :, None]
        self._visible = real[:, None] & (first[keys][:, None] <= at) & (at < last[keys][:, None])
        depths = np.array(tree.depths)
        self._query_depths, self._key_depths = depths[queries], depths[keys]
        self.keys = torch.from_numpy(keys)
        self._masks: dict[int | None, Tensor] = {}

    def mask(self, window: int | None, like: Tensor) -> Tensor:
        """Additive, [blocks, 1, queries, keys]."""
        if window not in self._masks:
            visible = self._visible
            if window:
                distance = self._query_depths[:, :, None] - self._key_depths[:, None]
                visible = visible & (distance < window)
            hidden = torch.from_numpy(~visible[:, None]).to(like.device)
            self._masks[window] = like.new_zeros(hidden.shape).masked_fill_(hidden, -math.inf)
        return self._masks[window]


def _attend(
    module: Any,
    query: Tensor,  # [1, heads, nodes, width]
    key: Tensor,  # [1, key heads, nodes, width]
    value: Tensor,
    attention_mask: None,
    *,
    plan: _Plan,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    if plan.cache is not None:
        keys, values = plan.cache.setdefault(module.layer_idx, (NodeStore(), NodeStore()))
        key, value = keys.write(plan.start, key), values.write(plan.start, value)

    mask = plan.mask(sliding_window, query)
    wanted = plan.keys.flatten().to(key.device)
    query, key, value = (
        states.unflatten(0, (len(mask), -1)).transpose(1, 2)
        for states in (query, key.index_select(0, wanted), value.index_select(0, wanted))
    )
    if query.is_cpu and query.dtype == torch.bfloat16 and mask.shape[-1] <= _MOST_UNFUSED_KEYS:
        output = _unfused(query * scaling, key, value, mask)
    else:
        output = scaled_dot_product_attention(
            query, key, value, mask, scale=scaling, enable_gqa=True
        )
    return output.transpose(1, 2).flatten(0, 1)[None], None


def _unfused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor) -> Tensor:
    """Much faster than torch's fused CPU kernel in bfloat16, but it holds all scores in memory."""
    blocks, heads, size, width = query.shape
    scores = query.reshape(blocks, key.shape[1], -1, width) @ key.transpose(2, 3)
    weights = (scores.view(blocks, heads, size, -1) + mask).softmax(-1)
    return (weights.view_as(scores) @ value).view(blocks, heads, size, width)


def register() -> None:
    AttentionInterface.register(TREE_ATTENTION, _attend)


def hidden_states(
    model: Any, tree: PrefixTree, start: int, end: int, cache: KeyValueCache | None = None
) -> Tensor:
    """The last layer's output for nodes `start..end`. Earlier nodes must be in `cache`."""
    plan = _Plan(tree, start, end, cache)
    output = model.get_decoder()(
        input_ids=torch.tensor([[tree.tokens[node] for node in plan.nodes]], device=model.device),
        position_ids=torch.tensor(
            [[tree.depths[node] for node in plan.nodes]], device=model.device
        ),
        use_cache=False,
        plan=plan,
    )
    hidden: Tensor = output.last_hidden_state[0, : end - start]
    return hidden
