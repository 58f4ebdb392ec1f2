"""Makes an adapter of a run's shape whose effect is plain to see, though it means nothing."""

from typing import Any

import torch

from learning.backends.protocol import Backend, TokenisedExample
from learning.models import lora

_SCALES = [0.002 * 1.5**step for step in range(14)]
_UNMEASURED_SCALE = 0.05


def throwaway_weights(
    model: Any, backend: Backend | None, example: TokenisedExample, effect: float
) -> lora.Weights:
    """Return the weakest random weights that move the example's log-probabilities by `effect`.

    The effect is a mean, in nats. Stronger weights would magnify the server's rounding. With no
    backend, nothing can be measured, and the weights get a fixed scale.
    """
    generator = torch.Generator().manual_seed(0)
    current_weights = lora.snapshot(model)
    noise = {
        name: torch.randn(weight.shape, generator=generator).to(weight)
        for name, weight in current_weights.items()
        if "lora_B" in name
    }

    def weights_at(scale: float) -> lora.Weights:
        scaled_noise = {name: scale * weight for name, weight in noise.items()}
        return current_weights | scaled_noise

    if backend is None:
        return weights_at(_UNMEASURED_SCALE)

    def logprobs_at(scale: float) -> torch.Tensor:
        with lora.weights_set_to(model, weights_at(scale)):
            return backend.logprobs([example])[0]

    base_logprobs = logprobs_at(0)
    for scale in _SCALES:
        change = logprobs_at(scale) - base_logprobs
        if change.abs().mean() >= effect:
            return weights_at(scale)
    return weights_at(_SCALES[-1])
