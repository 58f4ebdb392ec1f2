"""Attention to a prefix tree's key-value cache on a GPU, in Triton.

A few neighbouring queries share one list of the keys that any of them sees, so a prompt's keys are
read once for all its replies. Libraries' decoding kernels read them once for each reply.
"""

from dataclasses import dataclass
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from learning.backends.block_attention import AttentionSettings

_MAX_QUERIES = 16
# With few queries, each list is split, so that about this many programs fill the GPU.
_PROGRAMS = 512
_MAX_SPLITS = 16
# Wider heads take smaller tiles, in order to fit a GPU's shared memory.
_WIDE_HEAD_BYTES = 512
# Triton's matrix product takes no narrower tile.
_MIN_TILE = 16


@dataclass(frozen=True)
class KeyLists:
    """For each block of queries, the keys that any of them sees."""

    queries: int
    """The number of queries in a block."""
    counts: Tensor
    """The length of each block's list: [blocks]."""
    nodes: Tensor
    """[blocks, keys]. Only the first `counts` of a row mean anything."""
    query_bits: Tensor
    """[blocks, keys]. Bit i says whether the block's query i sees that node."""

    @classmethod
    def of(cls, visible: Tensor, queries: int) -> Self:
        """Build the lists from `visible`, [all queries, keys], for blocks of `queries`.

        No shape depends on the tensor's values, as a CUDA graph needs.
        """
        padding = -len(visible) % queries
        visible = torch.nn.functional.pad(visible, (0, 0, 0, padding))
        bits = 1 << torch.arange(queries, dtype=torch.int32, device=visible.device)
        by_block = visible.unflatten(0, (-1, queries))
        query_bits = (by_block * bits[:, None]).sum(1, dtype=torch.int32)

        is_listed = query_bits != 0
        ranks = is_listed.cumsum(1)
        # Each node is written at its rank in the list. Column 0 takes all that are not listed.
        nodes = query_bits.new_empty((len(query_bits), 1 + query_bits.shape[1]))
        every_node = torch.arange(query_bits.shape[1], dtype=torch.int32, device=visible.device)
        nodes.scatter_(1, ranks * is_listed, every_node.expand_as(query_bits))
        return cls(
            queries=queries,
            counts=ranks[:, -1].int(),
            nodes=nodes[:, 1:],
            query_bits=query_bits,
        )


def queries_per_block(query: Tensor, key: Tensor) -> int:
    """Return how many queries one program takes.

    Its tile has a row for each query and each head that shares a key head.
    """
    group = triton.next_power_of_2(query.shape[1] // key.shape[1])
    rows = 64 if _head_bytes(query) <= _WIDE_HEAD_BYTES else 16
    return int(min(max(rows // group, 1), _MAX_QUERIES))


def attend(
    query: Tensor, keys: Tensor, values: Tensor, key_lists: KeyLists, settings: AttentionSettings
) -> Tensor:
    """Return the attention's output for `query`. Both are [queries, heads, width].

    `keys` and `values` are the whole cache, and contiguous: [nodes, key heads, width].
    """
    count, heads, width = query.shape
    key_heads, value_width = values.shape[1:]
    blocks = len(key_lists.counts)
    wanted_splits = max(_PROGRAMS // (blocks * key_heads), 1)
    splits = min(triton.next_power_of_2(wanted_splits), _MAX_SPLITS)

    # Each split gives its own output, and the logarithm of its softmax's denominator.
    parts = query.new_empty((count, heads, splits, value_width), dtype=torch.float32)
    log_sums = query.new_empty((count, heads, splits), dtype=torch.float32)
    output = query.new_empty((count, heads, value_width))
    value_tile = max(triton.next_power_of_2(value_width), _MIN_TILE)

    _attend_to_split[(blocks, key_heads, splits)](
        query.contiguous(),
        keys,
        values,
        key_lists.counts,
        key_lists.nodes,
        key_lists.query_bits,
        parts,
        log_sums,
        count,
        key_lists.query_bits.shape[1],
        splits,
        settings.scale,
        SOFTCAP=settings.softcap or 0,
        KEY_HEADS=key_heads,
        GROUP=heads // key_heads,
        GROUP_TILE=triton.next_power_of_2(heads // key_heads),
        QUERIES=key_lists.queries,
        WIDTH=width,
        WIDTH_TILE=max(triton.next_power_of_2(width), _MIN_TILE),
        VALUE_WIDTH=value_width,
        VALUE_TILE=value_tile,
        KEY_TILE=64 if _head_bytes(query) <= _WIDE_HEAD_BYTES // 2 else 32,
        num_warps=4,
        num_stages=3 if _head_bytes(query) <= _WIDE_HEAD_BYTES else 1,
    )
    _join_splits[(count * heads,)](
        parts,
        log_sums,
        settings.sinks,
        output,
        splits,
        HEADS=heads,
        SPLIT_TILE=_MAX_SPLITS,
        VALUE_WIDTH=value_width,
        VALUE_TILE=value_tile,
        num_warps=1,
    )
    return output


def _head_bytes(query: Tensor) -> int:
    return query.shape[-1] * query.dtype.itemsize


@triton.jit(do_not_specialize=["query_count", "capacity", "splits"])  # type: ignore[untyped-decorator]
def _attend_to_split(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    counts: tl.tensor,
    nodes: tl.tensor,
    query_bits: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    query_count: tl.tensor,
    capacity: tl.tensor,
    splits: tl.tensor,
    scale: tl.tensor,
    SOFTCAP: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    GROUP_TILE: tl.constexpr,
    QUERIES: tl.constexpr,
    WIDTH: tl.constexpr,
    WIDTH_TILE: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    VALUE_TILE: tl.constexpr,
    KEY_TILE: tl.constexpr,
) -> None:
    """Run an online softmax over one part of a block's list, for one key head."""
    block = tl.program_id(0)
    key_head = tl.program_id(1)
    split = tl.program_id(2)

    # Load the tile of queries: [QUERIES * GROUP_TILE, WIDTH_TILE].
    tile_rows = tl.arange(0, QUERIES * GROUP_TILE)
    query_in_block = tile_rows // GROUP_TILE
    head_in_group = tile_rows % GROUP_TILE
    is_real = (block * QUERIES + query_in_block < query_count) & (head_in_group < GROUP)
    rows = ((block * QUERIES + query_in_block) * KEY_HEADS + key_head) * GROUP + head_in_group
    columns = tl.arange(0, WIDTH_TILE)[None, :]
    value_columns = tl.arange(0, VALUE_TILE)[None, :]
    queries = tl.load(
        query + rows[:, None] * WIDTH + columns, is_real[:, None] & (columns < WIDTH), other=0.0
    )

    count = tl.load(counts + block)
    split_length = tl.cdiv(count, splits * KEY_TILE) * KEY_TILE
    end = tl.minimum(count, (split + 1) * split_length)
    # Finite, so that a query which sees nothing here subtracts no infinity from another.
    max_score = tl.full([QUERIES * GROUP_TILE], -1e30, tl.float32)
    total = tl.zeros([QUERIES * GROUP_TILE], tl.float32)
    weighted = tl.zeros([QUERIES * GROUP_TILE, VALUE_TILE], tl.float32)
    for start in range(split * split_length, end, KEY_TILE):
        list_positions = start + tl.arange(0, KEY_TILE)
        in_list = list_positions < end
        # A row of `nodes` is one longer than the cache, for the column that `KeyLists.of` drops.
        node = tl.load(nodes + block * (capacity + 1) + list_positions, in_list, other=0)
        bits = tl.load(query_bits + block * capacity + node, in_list, other=0)
        cache_rows = (node.to(tl.int64) * KEY_HEADS + key_head)[:, None]
        key = tl.load(keys + cache_rows * WIDTH + columns, columns < WIDTH, other=0.0)
        value = tl.load(
            values + cache_rows * VALUE_WIDTH + value_columns,
            value_columns < VALUE_WIDTH,
            other=0.0,
        )

        scores = tl.dot(queries, tl.trans(key), input_precision="ieee") * scale
        if SOFTCAP > 0:
            # This is tanh, which Triton's language lacks.
            scores = (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1) * SOFTCAP
        is_visible = (bits[None, :] >> query_in_block[:, None]) & 1
        scores = tl.where(is_visible != 0, scores, float("-inf"))

        new_max_score = tl.maximum(max_score, tl.max(scores, 1))
        rescale = tl.exp(max_score - new_max_score)
        weights = tl.exp(scores - new_max_score[:, None])
        total = total * rescale + tl.sum(weights, 1)
        weighted = tl.dot(
            weights.to(value.dtype), value, weighted * rescale[:, None], input_precision="ieee"
        )
        max_score = new_max_score

    total = tl.maximum(total, 1e-30)
    part = rows.to(tl.int64) * splits + split
    tl.store(log_sums + part, max_score + tl.log(total), is_real)
    tl.store(
        parts + part[:, None] * VALUE_WIDTH + value_columns,
        weighted / total[:, None],
        is_real[:, None] & (value_columns < VALUE_WIDTH),
    )


@triton.jit(do_not_specialize=["splits"])  # type: ignore[untyped-decorator]
def _join_splits(
    parts: tl.tensor,
    log_sums: tl.tensor,
    sinks: tl.tensor,
    output: tl.tensor,
    splits: tl.tensor,
    HEADS: tl.constexpr,
    SPLIT_TILE: tl.constexpr,
    VALUE_WIDTH: tl.constexpr,
    VALUE_TILE: tl.constexpr,
) -> None:
    """Average one query head's parts, each by its share of the whole softmax."""
    row = tl.program_id(0).to(tl.int64)
    split = tl.arange(0, SPLIT_TILE)
    columns = tl.arange(0, VALUE_TILE)
    log_sum = tl.load(log_sums + row * splits + split, split < splits, other=float("-inf"))
    max_score = tl.max(log_sum, 0)
    weights = tl.exp(log_sum - max_score)
    total = tl.sum(weights, 0)
    if sinks is not None:
        total += tl.exp(tl.load(sinks + row % HEADS).to(tl.float32) - max_score)
    part = tl.load(
        parts + (row * splits + split)[:, None] * VALUE_WIDTH + columns[None, :],
        (split < splits)[:, None] & (columns < VALUE_WIDTH)[None, :],
        other=0.0,
    )
    joined = tl.sum(part * weights[:, None], 0) / total
    tl.store(output + row * VALUE_WIDTH + columns, joined, columns < VALUE_WIDTH)
