"""Products with frozen weights, by the kernel that is fastest on this processor."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

_FEW_ROWS = 16
_SOME_ROWS = 128


@cache
def _x86_level() -> str:
    """Empty without oneDNN's operator, which is torch's own but not public."""
    level = torch.backends.cpu.get_cpu_capability()
    usable = level.startswith("AVX") and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return level if usable else ""


def compiles_each_shape(like: Tensor) -> bool:
    """oneDNN does, so padding to a few shapes pays."""
    return like.is_cpu and (like.dtype == torch.bfloat16 or _x86_level() == "AVX512")


def _onednn(left: Tensor, right: Tensor) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return result


def frozen_matmul(inputs: Tensor, weight: Tensor) -> Tensor:
    """inputs [rows, in] by weight [out, in], without a gradient."""
    level = _x86_level() if inputs.is_cpu and inputs.dtype == torch.float32 else ""
    if level == "AVX512":
        # torch's default, MKL, is up to twice as slow on AMD's.
        return _onednn(inputs.contiguous(), weight)
    if level and len(inputs) <= _SOME_ROWS and weight.is_contiguous():
        # Kernels repack their right side, which should then be the small one.
        inputs = inputs.contiguous()
        swapped = _onednn(weight, inputs) if len(inputs) <= _FEW_ROWS else weight @ inputs.T
        return swapped.T.contiguous()
    return inputs @ weight.T


class FrozenMatmul(torch.autograd.Function):
    """`product`, with a gradient for its inputs."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Any:
        ctx.save_for_backward(weight)
        return frozen_matmul(inputs, weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        [weight] = ctx.saved_tensors
        return frozen_matmul(gradients[0], weight.T), None
