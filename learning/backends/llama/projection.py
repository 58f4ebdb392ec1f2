"""Linear layers that read the same input, as one product, with their LoRA."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from learning.backends.frozen_matmul import frozen_matmul


def fuse_layers(layers: Sequence[Any]) -> None:
    """Make the layers' weights views of one matrix, which the first layer keeps."""
    fused = torch.cat([layer.weight.data for layer in layers])
    layers[0].fused_weight = fused
    parts = fused.split([len(layer.weight) for layer in layers])
    for layer, part in zip(layers, parts, strict=True):
        layer.weight.data = part


@dataclass(frozen=True)
class Projection:
    """Fused linear layers, with their LoRA matrices fused too."""

    weight: Tensor
    """[out, in]."""
    bias: Tensor | None
    down: Tensor
    """[rank, in]. The rank is the sum of the layers', and 0 without an adapter."""
    up: Tensor
    """[out, rank], block-diagonal and scaled."""

    @classmethod
    def of(cls, layers: Sequence[Any]) -> Self:
        """Join layers that `fuse_layers` has fused. The adapter's present weights are copied."""
        bases = [getattr(layer, "base_layer", layer) for layer in layers]
        weight = bases[0].fused_weight
        bias = None
        if bases[0].bias is not None:
            bias = torch.cat([base.bias for base in bases])

        factors = [_lora_factors(layer) for layer in layers]
        down = torch.cat([down for down, _ in factors])
        up = torch.block_diag(*[up for _, up in factors])
        return cls(weight, bias, down.to(weight.dtype), up.to(weight.dtype))

    def __call__(self, inputs: Tensor) -> Tensor:
        """Map [nodes, in] to [nodes, out], without a gradient."""
        output = frozen_matmul(inputs, self.weight)
        if self.bias is not None:
            output += self.bias
        if len(self.down):
            output.addmm_(inputs @ self.down.T, self.up.T)
        return output

    def differentiable(self, inputs: Tensor, saved_output: Tensor | None) -> Tensor:
        """Return the output with a gradient. It is computed only if no earlier pass saved it."""
        # In a list, autograd does not take the saved output for an input.
        saved = [saved_output]
        output: Tensor = _Differentiable.apply(inputs, self.down, self.up, self, saved)  # type: ignore[no-untyped-call]
        return output


def _lora_factors(layer: Any) -> tuple[Tensor, Tensor]:
    """Return the active adapter's A, and its B times its scale. With none, their rank is 0."""
    if hasattr(layer, "lora_A") and not layer.disable_adapters:
        for name in layer.active_adapters:
            if name in layer.lora_A:
                down = layer.lora_A[name].weight
                up = layer.lora_B[name].weight * layer.scaling[name]
                return down, up
    return layer.weight[:0], layer.weight[:, :0]


class _Differentiable(torch.autograd.Function):
    """A projection whose forward product can be skipped, since its gradient does not need it."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        down: Tensor,
        up: Tensor,
        projection: Projection,
        saved: list[Tensor | None],
    ) -> Any:
        ctx.save_for_backward(inputs, down, up)
        ctx.weight = projection.weight
        [output] = saved
        return projection(inputs) if output is None else output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        inputs, down, up = ctx.saved_tensors
        output_gradient = gradients[0]
        # [nodes, rank]
        rank_gradient = output_gradient @ up

        input_gradient = None
        if ctx.needs_input_grad[0]:
            input_gradient = frozen_matmul(output_gradient, ctx.weight.T)
            input_gradient.addmm_(rank_gradient, down)
        down_gradient = rank_gradient.T @ inputs
        up_gradient = ((down @ inputs.T) @ output_gradient).T
        return input_gradient, down_gradient, up_gradient, None, None
