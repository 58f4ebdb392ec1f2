"""Attention in a packed tree on a GPU, by torch's flex attention, which skips unseen blocks."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

from learning.backends.block_attention import AttentionSettings
from learning.backends.layers import compile_once
from learning.backends.packing import PackedTree
from learning.hardware import to_device

BLOCK = 128
"""The nodes in a block of queries or keys."""
# With dynamic shapes, the compiler cannot see that no block is ragged, nor that none is decoding.
_KERNEL_OPTIONS: Any = {"IS_DIVISIBLE": True, "BACKEND": "TRITON"}
# Gemma 4 has heads of 512 numbers, whose usual tiles would not fit a GPU's shared memory.
_WIDE_HEAD_BYTES = 512
_SMALL_TILES = {"fwd_BLOCK_M": 16, "fwd_BLOCK_N": 16, "fwd_num_stages": 1}
# The arguments of `BlockMask`, in the order in which `_block_lists` makes them.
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
    """The attention of one gradient pass. All layers share it."""

    def __init__(
        self, tree: PackedTree, windows: Iterable[int | None], device: torch.device
    ) -> None:
        """Build a block mask for each window. The tree's size must be a multiple of `BLOCK`."""
        self._ends = to_device(tree.ends.astype(np.int32), device)
        self._depths = to_device(tree.depths.astype(np.int32), device)
        self._blocks = {window: _block_lists(tree, window, device) for window in windows}

        # With these sizes dynamic, one compiled kernel serves trees of every size.
        torch._dynamo.maybe_mark_dynamic(self._ends, 0)
        torch._dynamo.maybe_mark_dynamic(self._depths, 0)
        for blocks in self._blocks.values():
            for tensor in blocks.values():
                # The first two dimensions are the batch and the head.
                for dimension in range(2, tensor.ndim):
                    torch._dynamo.maybe_mark_dynamic(tensor, dimension)

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
    ) -> Tensor:
        """Return the attention's output. All tensors are [nodes, heads, width]."""
        attend = _attend
        # Within a compiled layer, it is compiled as a part of that layer.
        if not torch.compiler.is_compiling():
            attend = compile_once(_attend)
            for tensor in (query, key, value):
                torch._dynamo.maybe_mark_dynamic(tensor, 0)
        blocks = self._blocks[settings.window]
        output: Tensor = attend(query, key, value, settings, self._ends, self._depths, blocks)
        return output


def visible_blocks(tree: PackedTree, window: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return which blocks of keys each block of queries may see partly, and which it sees whole.

    Both are flags: [query blocks, key blocks].
    """
    ends = tree.ends.reshape(-1, BLOCK)
    depths = tree.depths.reshape(-1, BLOCK)
    key_blocks = np.arange(len(ends))
    query_blocks = key_blocks[:, None]
    query_starts = query_blocks * BLOCK
    query_ends = query_starts + BLOCK

    any_visible = (key_blocks <= query_blocks) & (ends.max(1) > query_starts)
    all_visible = (key_blocks < query_blocks) & (ends.min(1) >= query_ends)
    if window:
        shallowest = depths.min(1)
        deepest = depths.max(1)
        any_visible &= shallowest[:, None] - deepest < window
        all_visible &= deepest[:, None] - shallowest < window
    return any_visible & ~all_visible, all_visible


def _block_lists(tree: PackedTree, window: int | None, device: torch.device) -> dict[str, Tensor]:
    """Return a `BlockMask`'s counts, [1, 1, blocks], and indices, [1, 1, blocks, blocks]."""
    partly, whole = visible_blocks(tree, window)
    arrays = []
    # The backward pass needs the transposed lists: the queries that see each block of keys.
    for visible in (partly, whole, partly.T, whole.T):
        counts = visible.sum(1)
        visible_first = np.argsort(~visible, axis=1, kind="stable")
        arrays += [counts, visible_first]

    tensors = [to_device(array.astype(np.int32)[None, None], device) for array in arrays]
    return dict(zip(_MASK_FIELDS, tensors, strict=True))


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    settings: AttentionSettings,
    ends: Tensor,
    depths: Tensor,
    blocks: dict[str, Tensor],
) -> Tensor:
    scale, window, softcap, sinks = settings

    def is_visible(batch: Tensor, head: Tensor, query_node: Tensor, key_node: Tensor) -> Tensor:
        is_ancestor = (key_node <= query_node) & (query_node < ends[key_node])
        if window:
            return is_ancestor & (depths[query_node] - depths[key_node] < window)
        return is_ancestor

    def apply_softcap(
        score: Tensor, batch: Tensor, head: Tensor, query_node: Tensor, key_node: Tensor
    ) -> Tensor:
        assert softcap
        return (score / softcap).tanh() * softcap

    nodes = query.shape[0]
    is_wide = query.shape[-1] * query.dtype.itemsize > _WIDE_HEAD_BYTES
    kernel_options = _KERNEL_OPTIONS | (_SMALL_TILES if is_wide else {})
    mask = BlockMask(
        seq_lengths=(nodes, nodes),
        BLOCK_SIZE=(BLOCK, BLOCK),
        mask_mod=is_visible,
        **blocks,  # type: ignore[arg-type]
    )

    # Flex attention takes and gives [1, heads, nodes, width].
    output, extra = flex_attention(
        query.transpose(0, 1)[None],
        key.transpose(0, 1)[None],
        value.transpose(0, 1)[None],
        score_mod=apply_softcap if softcap else None,
        block_mask=mask,
        scale=scale,
        enable_gqa=True,
        kernel_options=kernel_options,
        return_aux=AuxRequest(lse=sinks is not None),
    )

    if sinks is not None:
        assert extra.lse is not None
        # A sink takes its share of the softmax, and adds no value.
        value_share = (extra.lse - sinks[:, None]).sigmoid()
        output = (output * value_share[..., None]).to(output.dtype)
    return output.squeeze(0).transpose(0, 1)
