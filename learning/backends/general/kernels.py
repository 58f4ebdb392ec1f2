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

from learning.backends.block_attention import Scoring

_MOST_QUERIES = 16
# With few queries, each list is split, so that about this many programs fill the GPU.
_PROGRAMS = 512
_MOST_SPLITS = 16
_WIDE_HEAD_BYTES = 512


@dataclass(frozen=True)
class KeyLists:
    """For each block of queries, the keys that any of them sees."""

    queries: int
    """In a block."""
    counts: Tensor
    """[blocks]."""
    nodes: Tensor
    """[blocks, keys]. Only the first `counts` of a row mean anything."""
    seers: Tensor
    """[blocks, keys]. Bit i says whether the block's query i sees that node."""

    @classmethod
    def of(cls, visible: Tensor, queries: int) -> Self:
        """`visible` is [queries, keys]. No shape depends on its values, as a CUDA graph needs."""
        visible = torch.nn.functional.pad(visible, (0, 0, 0, -len(visible) % queries))
        bits = 1 << torch.arange(queries, dtype=torch.int32, device=visible.device)
        seers = (visible.unflatten(0, (-1, queries)) * bits[:, None]).sum(1, dtype=torch.int32)
        seen = seers != 0
        ranks = seen.cumsum(1)
        # Place 0 takes all that are not seen.
        nodes = seers.new_empty((len(seers), 1 + seers.shape[1]))
        every_node = torch.arange(seers.shape[1], dtype=torch.int32, device=visible.device)
        nodes.scatter_(1, ranks * seen, every_node.expand_as(seers))
        return cls(queries, ranks[:, -1].int(), nodes[:, 1:], seers)


def queries_in_a_block(query: Tensor, key: Tensor) -> int:
    """A program's tile has a row for each query and each head that shares a key head."""
    group = triton.next_power_of_2(query.shape[1] // key.shape[1])
    rows = 64 if _head_bytes(query) <= _WIDE_HEAD_BYTES else 16
    return int(min(max(rows // group, 1), _MOST_QUERIES))


def attend(
    query: Tensor, keys: Tensor, values: Tensor, lists: KeyLists, scoring: Scoring
) -> Tensor:
    """`query` is [queries, heads, width]. The cache is contiguous: [nodes, key heads, width]."""
    count, heads, width = query.shape
    key_heads, value_width = values.shape[1:]
    blocks = len(lists.counts)
    splits = min(triton.next_power_of_2(max(_PROGRAMS // (blocks * key_heads), 1)), _MOST_SPLITS)
    parts = query.new_empty((count, heads, splits, value_width), dtype=torch.float32)
    log_sums = query.new_empty((count, heads, splits), dtype=torch.float32)
    output = query.new_empty((count, heads, value_width))
    value_tile = max(triton.next_power_of_2(value_width), 16)
    _attend_to_a_split[(blocks, key_heads, splits)](
        query.contiguous(),
        keys,
        values,
        lists.counts,
        lists.nodes,
        lists.seers,
        parts,
        log_sums,
        count,
        lists.seers.shape[1],
        splits,
        scoring.scale,
        SOFTCAP=scoring.softcap or 0,
        KEY_HEADS=key_heads,
        GROUP=heads // key_heads,
        GROUP_TILE=triton.next_power_of_2(heads // key_heads),
        QUERIES=lists.queries,
        WIDTH=width,
        WIDTH_TILE=max(triton.next_power_of_2(width), 16),
        VALUE_WIDTH=value_width,
        VALUE_TILE=value_tile,
        KEY_TILE=64 if _head_bytes(query) <= _WIDE_HEAD_BYTES // 2 else 32,
        num_warps=4,
        num_stages=3 if _head_bytes(query) <= _WIDE_HEAD_BYTES else 1,
    )
    _join_splits[(count * heads,)](
        parts,
        log_sums,
        scoring.sinks,
        output,
        splits,
        HEADS=heads,
        SPLIT_TILE=_MOST_SPLITS,
        VALUE_WIDTH=value_width,
        VALUE_TILE=value_tile,
        num_warps=1,
    )
    return output


def _head_bytes(query: Tensor) -> int:
    return query.shape[-1] * query.dtype.itemsize


@triton.jit(do_not_specialize=["query_count", "capacity", "splits"])  # type: ignore[untyped-decorator]
def _attend_to_a_split(
    query: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    counts: tl.tensor,
    nodes: tl.tensor,
    seers: tl.tensor,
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

    tile_rows = tl.arange(0, QUERIES * GROUP_TILE)
    own_query = tile_rows // GROUP_TILE
    own_head = tile_rows % GROUP_TILE
    is_real = (block * QUERIES + own_query < query_count) & (own_head < GROUP)
    rows = ((block * QUERIES + own_query) * KEY_HEADS + key_head) * GROUP + own_head
    columns = tl.arange(0, WIDTH_TILE)[None, :]
    value_columns = tl.arange(0, VALUE_TILE)[None, :]
    queries = tl.load(
        query + rows[:, None] * WIDTH + columns, is_real[:, None] & (columns < WIDTH), other=0.0
    )

    count = tl.load(counts + block)
    share = tl.cdiv(count, splits * KEY_TILE) * KEY_TILE
    end = tl.minimum(count, (split + 1) * share)
    # Finite, so that a query which sees nothing here subtracts no infinity from another.
    highest = tl.full([QUERIES * GROUP_TILE], -1e30, tl.float32)
    total = tl.zeros([QUERIES * GROUP_TILE], tl.float32)
    weighted = tl.zeros([QUERIES * GROUP_TILE, VALUE_TILE], tl.float32)
    for start in range(split * share, end, KEY_TILE):
        places = start + tl.arange(0, KEY_TILE)
        listed = places < end
        node = tl.load(nodes + block * (capacity + 1) + places, listed, other=0)
        bits = tl.load(seers + block * capacity + node, listed, other=0)
        cached = (node.to(tl.int64) * KEY_HEADS + key_head)[:, None]
        key = tl.load(keys + cached * WIDTH + columns, columns < WIDTH, other=0.0)
        value = tl.load(
            values + cached * VALUE_WIDTH + value_columns, value_columns < VALUE_WIDTH, other=0.0
        )
        scores = tl.dot(queries, tl.trans(key), input_precision="ieee") * scale
        if SOFTCAP > 0:
            scores = (2 * tl.sigmoid(2 * scores / SOFTCAP) - 1) * SOFTCAP
        sees = (bits[None, :] >> own_query[:, None]) & 1
        scores = tl.where(sees != 0, scores, float("-inf"))
        new_highest = tl.maximum(highest, tl.max(scores, 1))
        fading = tl.exp(highest - new_highest)
        shares = tl.exp(scores - new_highest[:, None])
        total = total * fading + tl.sum(shares, 1)
        weighted = tl.dot(
            shares.to(value.dtype), value, weighted * fading[:, None], input_precision="ieee"
        )
        highest = new_highest

    total = tl.maximum(total, 1e-30)
    part = rows.to(tl.int64) * splits + split
    tl.store(log_sums + part, highest + tl.log(total), is_real)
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
    highest = tl.max(log_sum, 0)
    shares = tl.exp(log_sum - highest)
    total = tl.sum(shares, 0)
    if sinks is not None:
        total += tl.exp(tl.load(sinks + row % HEADS).to(tl.float32) - highest)
    part = tl.load(
        parts + (row * splits + split)[:, None] * VALUE_WIDTH + columns[None, :],
        (split < splits)[:, None] & (columns < VALUE_WIDTH)[None, :],
        other=0.0,
    )
    joined = tl.sum(part * shares[:, None], 0) / total
    tl.store(output + row * VALUE_WIDTH + columns, joined, columns < VALUE_WIDTH)
