"""The optimiser of an adapter's weights, and its learning-rate schedule."""

from typing import Any

import torch
from torch import Tensor

from learning.errors import UserError
from learning.models.lora import trainable_weights

_ADAM_BETAS = (0.9, 0.99)
_MAX_GRADIENT_NORM = 1.0


def linear_warmup_and_decay(step: int, steps: int) -> float:
    """Return the share of the learning rate to use at a step. Steps count from 1.

    It rises over the first tenth of the steps, and then falls towards zero.
    """
    warmup = step / (steps / 10)
    decay = (steps + 1 - step) / steps
    return min(warmup, decay)


class Optimiser:
    """AdamW with gradient clipping."""

    def __init__(self, model: Any, rate: float) -> None:
        self._weights = list(trainable_weights(model).values())
        self.rate = rate
        self._adam = torch.optim.AdamW(self._weights, betas=_ADAM_BETAS, weight_decay=0, fused=True)

    def update(self, share_of_rate: float) -> None:
        """Apply the gradients at a share of the full learning rate, and clear them."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM, foreach=True)
        if not norm.isfinite():
            raise UserError("The gradient is not a number: lower the learning rate and retrain.")

        self._adam.param_groups[0]["lr"] = self.rate * share_of_rate
        self._adam.step()
        self._adam.zero_grad()

    def moments(self) -> dict[int, dict[str, Tensor]]:
        """Return Adam's moments and step count for each weight, by the weight's position."""
        return dict(self._adam.state_dict()["state"])

    def restore_moments(self, moments: dict[int, dict[str, Tensor]]) -> None:
        """Take back what `moments` returned."""
        saved = self._adam.state_dict()
        saved["state"] = moments
        self._adam.load_state_dict(saved)
