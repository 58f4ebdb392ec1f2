"""The optimiser of an adapter's weights, and its learning-rate schedule."""

from typing import Any

import torch
from torch import Tensor

from learning.errors import UserError
from learning.models.lora import trainable_weights
from learning.training.config import OptimiserName

_ADAM_BETAS = (0.9, 0.99)
# A run has a few dozen steps, so the usual 0.95 would remember all of them.
_MUON_MOMENTUM = 0.8
_MUON_STATE = "momentum_buffer"
_MAX_GRADIENT_NORM = 1.0


def linear_warmup_and_decay(step: int, steps: int) -> float:
    """Return the share of the learning rate to use at a step. Steps count from 1.

    It rises over the first tenth of the steps, and then falls towards zero.
    """
    warmup = step / (steps / 10)
    decay = (steps + 1 - step) / steps
    return min(warmup, decay)


class Optimiser:
    """AdamW or Muon (Jordan et al., 2024), with gradient clipping."""

    def __init__(self, model: Any, rate: float, name: OptimiserName = "adam") -> None:
        self._weights = list(trainable_weights(model).values())
        self.rate = rate
        self._inner = _torch_optimiser(name, self._weights)

    def update(self, share_of_rate: float) -> None:
        """Apply the gradients at a share of the full learning rate, and clear them."""
        norm = torch.nn.utils.clip_grad_norm_(self._weights, _MAX_GRADIENT_NORM, foreach=True)
        if not norm.isfinite():
            raise UserError("The gradient is not a number: lower the learning rate and retrain.")

        self._inner.param_groups[0]["lr"] = self.rate * share_of_rate
        self._inner.step()
        self._inner.zero_grad()

    def moments(self) -> dict[int, dict[str, Tensor]]:
        """Return what the optimiser remembers of each weight, by the weight's position."""
        return dict(self._inner.state_dict()["state"])

    def restore_moments(self, moments: dict[int, dict[str, Tensor]]) -> None:
        """Take back what `moments` returned, unless that was another kind of optimiser's."""
        # The default can change while a run is paused, through an upgrade or an erasure.
        is_muon = isinstance(self._inner, torch.optim.Muon)
        if any((_MUON_STATE in kept) != is_muon for kept in moments.values()):
            return

        saved = self._inner.state_dict()
        saved["state"] = moments
        self._inner.load_state_dict(saved)


def _torch_optimiser(name: OptimiserName, weights: list[Tensor]) -> torch.optim.Optimizer:
    if name == "muon":
        return torch.optim.Muon(
            weights, momentum=_MUON_MOMENTUM, weight_decay=0, adjust_lr_fn="match_rms_adamw"
        )
    return torch.optim.AdamW(weights, betas=_ADAM_BETAS, weight_decay=0, fused=True)
