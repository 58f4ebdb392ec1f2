from typing import Any

import torch

from learning.errors import UserError
from learning.models.lora import trainable_weights


class Optimiser:
    """AdamW with clipping. The rate rises over a tenth of the steps, then falls towards zero."""

    def __init__(self, model: Any, rate: float, steps: int) -> None:
        self._weights = list(trainable_weights(model).values())
        self._rate, self._steps = rate, steps
        self.adam = torch.optim.AdamW(self._weights, betas=(0.9, 0.99), weight_decay=0, fused=True)

    def update(self, step: int) -> None:
        """Apply and clear the gradients. Steps count from 1."""
        if not torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True).isfinite():
            raise UserError("The gradient is not a number: lower the learning rate and retrain.")
        rising, falling = step / (self._steps / 10), (self._steps + 1 - step) / self._steps
        self.adam.param_groups[0]["lr"] = self._rate * min(rising, falling)
        self.adam.step()
        self.adam.zero_grad()
