"""peft's LoRA layer, computed in the base model's precision.

peft casts each input to the adapter's float32, which on a GPU costs more than the base layer.
"""

from typing import Any, cast

import torch
from peft.tuners import lora
from torch import Tensor
from torch.nn.functional import linear

from learning.backends.frozen_matmul import FrozenMatmul

Factors = tuple[tuple[Tensor, Tensor], ...]
"""For each active adapter, its matrix A, and its matrix B times its scale."""


class LoraLinear(lora.Linear):  # type: ignore[misc]
    """A LoRA layer that casts the adapter's small weights in place of its inputs."""

    frozen_factors: Factors | None = None
    """While it samples, a pass puts here the factors that it has worked out once."""

    def factors(self, dtype: torch.dtype) -> Factors:
        """Return the active adapters' matrices, [rank, in] and [out, rank], in `dtype`."""
        if self.disable_adapters:
            return ()

        factors = []
        for name in self.active_adapters:
            if name in self.lora_A:
                down = self.lora_A[name].weight.to(dtype)
                up = (self.lora_B[name].weight * self.scaling[name]).to(dtype)
                factors.append((down, up))
        return tuple(factors)

    def forward(self, inputs: Tensor) -> Tensor:
        output = self._base_output(inputs)
        factors = self.frozen_factors
        if factors is None:
            factors = self.factors(output.dtype)

        for down, up in factors:
            # Not addmm, which copies the output first. The compiler fuses a sum with what follows.
            output = output + linear(linear(inputs, down), up)
        return output

    def _base_output(self, inputs: Tensor) -> Tensor:
        base = self.base_layer
        if inputs.is_cpu and type(base) is torch.nn.Linear and base.bias is None:
            rows = FrozenMatmul.apply(inputs.flatten(0, -2), base.weight)
            return cast(Tensor, rows.unflatten(0, inputs.shape[:-1]))
        return cast(Tensor, base(inputs))


def convert_lora_layers(model: Any) -> list[LoraLinear]:
    """Make each of the model's plain LoRA layers a `LoraLinear`, and return them all."""
    layers = [module for module in model.modules() if type(module) in (lora.Linear, LoraLinear)]
    for layer in layers:
        layer.__class__ = LoraLinear
    return layers
