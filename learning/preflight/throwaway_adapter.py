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
    """Return the weakest that move the log-probabilities of `example` by `effect` nats.

    Stronger ones would magnify the server's rounding. With no backend, nothing can be measured.
    """
    generator = torch.Generator().manual_seed(0)
    current = lora.snapshot(model)
    noise = {
        name: torch.randn(weight.shape, generator=generator).to(weight)
        for name, weight in current.items()
        if "lora_B" in name
    }

    def scaled(scale: float) -> lora.Weights:
        return current | {name: scale * weight for name, weight in noise.items()}

    if backend is None:
        return scaled(_UNMEASURED_SCALE)

    def logprobs(scale: float) -> torch.Tensor:
        with lora.weights_set_to(model, scaled(scale)):
            return backend.logprobs([example])[0]

    base = logprobs(0)
    strong = (scale for scale in _SCALES if (logprobs(scale) - base).abs().mean() >= effect)
    return scaled(next(strong, _SCALES[-1]))
