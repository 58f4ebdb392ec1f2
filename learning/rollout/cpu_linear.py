"""Frozen float32 layers through oneDNN. torch's default, MKL, is up to twice as slow on AMD."""

from functools import partial
from typing import Any

import torch
from torch import Tensor


def _product(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), weight, bias, "none", [], "")


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, layer: torch.nn.Linear) -> Any:
        ctx.layer = layer
        return _product(inputs, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return _product(gradients[0], ctx.layer.weight.T, None), None


def _forward(layer: torch.nn.Linear, inputs: Tensor) -> Any:
    return _FrozenLinear.apply(inputs, layer)  # type: ignore[no-untyped-call]


def use_onednn(model: Any) -> None:
    """For a frozen model. The operator is torch's own but not public, so it may be absent."""
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    usable = on_x86 and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    if usable and model.device.type == "cpu" and model.dtype == torch.float32:
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
