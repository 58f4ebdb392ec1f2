from typing import Any

import torch

from learning.errors import UserError
from learning.models.lora import trainable_weights


def rise_and_fall(step: int, steps: int) -> float:
    """Return the share of the rate, which rises over a tenth of the steps and then falls."""
    return min(step / (steps / 10), (steps + 1 - step) / steps)


class Optimiser:
    """AdamW with gradient clipping."""

    def __init__(self, model: Any, rate: float) -> None:
        self._weights = list(trainable_weights(model).values())
        self._rate = rate
        self.adam = torch.optim.AdamW(self._weights, betas=(0.9, 0.99), weight_decay=0, fused=True)

    def update(self, share_of_rate: float) -> None:
        """Apply and clear the gradients."""
        if not torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True).isfinite():
            raise UserError("The gradient is not a number: lower the learning rate and retrain.")
        self.adam.param_groups[0]["lr"] = self._rate * share_of_rate
        self.adam.step()
        self.adam.zero_grad()
