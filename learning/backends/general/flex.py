"""Attention in a packed tree on a GPU, by torch's flex attention, which skips unseen blocks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from learning.backends.block_attention import Scoring
from learning.backends.layers import compiled
from learning.backends.packing import PackedTree
from learning.hardware import to_device

BLOCK = 128
# With dynamic shapes, the compiler cannot see that no block is ragged, nor that none is decoding.
_KERNEL_OPTIONS: Any = {"IS_DIVISIBLE": True, "BACKEND": "TRITON"}
# Gemma 4 has heads of 512 numbers, whose usual tiles would not fit a GPU's shared memory.
_WIDE_HEAD_BYTES = 512
_SMALL_TILES = {"fwd_BLOCK_M": 16, "fwd_BLOCK_N": 16, "fwd_num_stages": 1}
_MASK_FIELDS = (
    "kv_num_blocks",
    "kv_indices",
    "full_kv_num_blocks",
    "full_kv_indices",
    "q_num_blocks",
    "q_indices",
    "full_q_num_blocks",
    "full_q_indices",
)


class FlexAttention:
    def __init__(
        self, tree: PackedTree, windows: Iterable[int | None], device: torch.device
    ) -> None:
        """The tree's size is a multiple of `BLOCK`."""
        self._ends = to_device(tree.ends.astype(np.int32), device)
        self._depths = to_device(tree.depths.astype(np.int32), device)
        self._blocks = {window: _block_lists(tree, window, device) for window in windows}
        lists = [tensor for blocks in self._blocks.values() for tensor in blocks.values()]
        for tensor in (self._ends, self._depths, *lists):
            # One compiled kernel then serves trees of every size.
            for dimension in range(2, tensor.ndim) or [0]:
                torch._dynamo.maybe_mark_dynamic(tensor, dimension)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        attend = _attend
        if not torch.compiler.is_compiling():
            attend = compiled(_attend)
            for tensor in (query, key, value):
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
        blocks = self._blocks[scoring.window]
        output: Tensor = attend(query, key, value, scoring, self._ends, self._depths, blocks)
        return output


def seen_blocks(tree: PackedTree, window: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Say which blocks of keys each block of queries may see a part of, and which it sees whole."""
    ends = tree.ends.reshape(-1, BLOCK)
    depths = tree.depths.reshape(-1, BLOCK)
    blocks = np.arange(len(ends))
    queries = blocks[:, None]
    some = (blocks <= queries) & (ends.max(1) > queries * BLOCK)
    whole = (blocks < queries) & (ends.min(1) >= (queries + 1) * BLOCK)
    if window:
        some &= depths.min(1)[:, None] - depths.max(1) < window
        whole &= depths.max(1)[:, None] - depths.min(1) < window
    return some & ~whole, whole


def _block_lists(tree: PackedTree, window: int | None, device: torch.device) -> dict[str, Tensor]:
    partly, whole = seen_blocks(tree, window)
    lists = []
    for seen in (partly, whole, partly.T, whole.T):
        lists += [seen.sum(1), np.argsort(~seen, axis=1, kind="stable")]
    tensors = [to_device(values.astype(np.int32)[None, None], device) for values in lists]
    return dict(zip(_MASK_FIELDS, tensors, strict=True))


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scoring: Scoring,
    ends: Tensor,
    depths: Tensor,
    blocks: dict[str, Tensor],
) -> Tensor:
    scale, window, softcap, sinks = scoring

    def sees(batch: Tensor, head: Tensor, node: Tensor, other: Tensor) -> Tensor:
        is_ancestor = (other <= node) & (node < ends[other])
        return is_ancestor & (depths[node] - depths[other] < window) if window else is_ancestor

    def capped(score: Tensor, batch: Tensor, head: Tensor, node: Tensor, other: Tensor) -> Tensor:
        assert softcap
        return (score / softcap).tanh() * softcap

    nodes = query.shape[0]
    is_wide = query.shape[-1] * query.dtype.itemsize > _WIDE_HEAD_BYTES
    mask = BlockMask(seq_lengths=(nodes, nodes), BLOCK_SIZE=(BLOCK, BLOCK), mask_mod=sees, **blocks)  # type: ignore[arg-type]
    output, extra = flex_attention(
        query.transpose(0, 1)[None],
        key.transpose(0, 1)[None],
        value.transpose(0, 1)[None],
        score_mod=capped if softcap else None,
        block_mask=mask,
        scale=scale,
        enable_gqa=True,
        kernel_options=_KERNEL_OPTIONS | (_SMALL_TILES if is_wide else {}),
        return_aux=AuxRequest(lse=sinks is not None),
    )
    if sinks is not None:
        assert extra.lse is not None
        # A sink takes its share of the softmax, and adds no value.
        kept = (extra.lse - sinks[:, None]).sigmoid()
        output = (output * kept[..., None]).to(output.dtype)
    return output.squeeze(0).transpose(0, 1)
