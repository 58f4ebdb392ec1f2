"""Matrix products with frozen weights, by the kernel that is fastest on this processor."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

# Up to these numbers of rows, a product is faster with its two sides swapped.
_MAX_SWAPPED_ROWS = 128
_MAX_SWAPPED_ONEDNN_ROWS = 16


def frozen_matmul(inputs: Tensor, weight: Tensor) -> Tensor:
    """Multiply inputs, [rows, in], by a weight, [out, in], without a gradient."""
    level = ""
    if inputs.is_cpu and inputs.dtype == torch.float32:
        level = _avx_level()

    if level == "AVX512":
        # torch's default, MKL, is up to twice as slow on AMD's processors.
        return _onednn_linear(inputs.contiguous(), weight)

    if level and len(inputs) <= _MAX_SWAPPED_ROWS and weight.is_contiguous():
        # Kernels repack their right side, which should then be the small one.
        inputs = inputs.contiguous()
        if len(inputs) <= _MAX_SWAPPED_ONEDNN_ROWS:
            transposed = _onednn_linear(weight, inputs)
        else:
            transposed = weight @ inputs.T
        return transposed.T.contiguous()

    return inputs @ weight.T


def compiles_each_shape(like: Tensor) -> bool:
    """Tell whether products go to oneDNN, which compiles each shape, so that padding pays."""
    if not like.is_cpu:
        return False
    return like.dtype == torch.bfloat16 or _avx_level() == "AVX512"


@cache
def _avx_level() -> str:
    """Return the processor's level of AVX, or "" where oneDNN's operator cannot be used."""
    level = torch.backends.cpu.get_cpu_capability()
    # The operator is torch's own, but not public.
    if level.startswith("AVX") and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return level
    return ""


def _onednn_linear(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`, with no bias and no activation."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return result


class FrozenMatmul(torch.autograd.Function):
    """`frozen_matmul`, with a gradient for its inputs and none for its weight."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(weight)
        return frozen_matmul(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        [weight] = ctx.saved_tensors
        return frozen_matmul(gradients[0], weight.T), None
