"""What the training loop asks of a backend. It knows nothing else of hardware or architectures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from learning.sampling.masks import Constraint
from learning.sampling.protocol import Sampler

TopLogprobs = list[tuple[int, float]]
"""The likeliest tokens with their log-probabilities, the likeliest first."""


@dataclass(frozen=True)
class TokenisedExample:
    """A prompt and a reply, as token ids."""

    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    constraint: Constraint | None = None
    """The one that the reply was sampled under. Its masks then apply to the log-probabilities."""

    @property
    def inputs(self) -> tuple[int, ...]:
        """Return the tokens that go through the model. The last one predicts nothing."""
        return self.prompt + self.reply[:-1]


@dataclass(frozen=True)
class TrainingSample:
    """An example with its loss. By default, that is the reply's negative log-likelihood."""

    example: TokenisedExample
    weight: float
    """What each token's loss is multiplied by."""
    advantage: float = 1.0
    sampled_logprobs: Sequence[float] = ()
    """The sampler's log-probabilities, for the importance ratio."""
    anchor_logprobs: Sequence[float] = ()
    """The log-probabilities that a KL penalty is measured from."""


@dataclass(frozen=True)
class LossSettings:
    """The settings of the loss that all samples of a batch share."""

    ratio_cap: float = 1.0
    """The upper limit of the importance ratio."""
    kl_weight: float = 0.0


@dataclass(frozen=True)
class MemorySettings:
    """The run's settings of the same names. None follows the hardware."""

    token_budget: int | None = None
    reuse_gigabytes: float = 2.0
    gradient_checkpointing: bool | None = None


class Backend(Protocol):
    """Computes log-probabilities and gradients for batches of sequences."""

    model: Any
    """A peft model. Its trainable weights are what is optimised, saved and exported."""

    @property
    def name(self) -> str: ...

    @property
    def token_budget(self) -> int:
        """Return the number of tokens in one gradient pass. It falls when memory runs out."""

    def sampler(self, stop_tokens: frozenset[int]) -> Sampler:
        """Return the sampler that runs on this backend's own copy of the model."""

    def logprobs(self, examples: Sequence[TokenisedExample]) -> list[Tensor]:
        """Return the log-probabilities of each reply's tokens, on the CPU."""

    def top_logprobs(self, prompts: Sequence[tuple[int, ...]], count: int) -> list[TopLogprobs]:
        """Return the `count` likeliest tokens after each prompt."""

    def compute_gradients(self, samples: Sequence[TrainingSample], loss: LossSettings) -> float:
        """Set the gradients of the model's trainable weights, and return the loss."""

    def close(self) -> None:
        """End any processes that it has started."""
