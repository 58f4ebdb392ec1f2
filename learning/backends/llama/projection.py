"""Linear layers that read the same input, as one product, with their LoRA."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from learning.backends.frozen_matmul import frozen_matmul


def fuse(layers: Sequence[Any]) -> None:
    """Makes the layers' weights views of one matrix, which the first layer keeps."""
    whole = layers[0].fused_weight = torch.cat([layer.weight.data for layer in layers])
    for layer, part in zip(
        layers, whole.split([len(layer.weight) for layer in layers]), strict=True
    ):
        layer.weight.data = part


@dataclass(frozen=True)
class Projection:
    weight: Tensor
    bias: Tensor | None
    down: Tensor
    """[rank, in]. The rank is the sum of the layers', and 0 without an adapter."""
    up: Tensor
    """[out, rank], block-diagonal and scaled."""

    @classmethod
    def of(cls, layers: Sequence[Any]) -> Self:
        """It copies the active adapter's weights as they are now."""
        bases = [getattr(layer, "base_layer", layer) for layer in layers]
        weight = bases[0].fused_weight
        downs, ups = zip(*map(_factors, layers), strict=True)
        bias = None if bases[0].bias is None else torch.cat([base.bias for base in bases])
        down = torch.cat(downs)
        up = torch.block_diag(*ups)
        return cls(weight, bias, down.to(weight.dtype), up.to(weight.dtype))

    def __call__(self, inputs: Tensor) -> Tensor:
        output = frozen_matmul(inputs, self.weight)
        if self.bias is not None:
            output += self.bias
        return output.addmm_(inputs @ self.down.T, self.up.T) if len(self.down) else output

    def differentiable(self, inputs: Tensor, known: Tensor | None) -> Tensor:
        """`known` is the output, where an earlier pass kept it."""
        output: Tensor = _Differentiable.apply(inputs, self.down, self.up, self, [known])  # type: ignore[no-untyped-call]
        return output


def _factors(layer: Any) -> tuple[Tensor, Tensor]:
    if hasattr(layer, "lora_A") and not layer.disable_adapters:
        for name in layer.active_adapters:
            if name in layer.lora_A:
                return layer.lora_A[name].weight, layer.lora_B[name].weight * layer.scaling[name]
    return layer.weight[:0], layer.weight[:, :0]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, inputs: Tensor, down: Tensor, up: Tensor, layer: Projection, known: list[Any]
    ) -> Any:
        ctx.save_for_backward(inputs, down, up)
        ctx.weight = layer.weight
        return layer(inputs) if known[0] is None else known[0]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        (inputs, down, up) = ctx.saved_tensors
        gradient = gradients[0]
        narrow = gradient @ up
        of_inputs = None
        if ctx.needs_input_grad[0]:
            of_inputs = frozen_matmul(gradient, ctx.weight.T).addmm_(narrow, down)
        return of_inputs, narrow.T @ inputs, ((down @ inputs.T) @ gradient).T, None, None
