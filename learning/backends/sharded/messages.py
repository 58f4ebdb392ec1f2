"""What the trainer and its ranks say to each other, over a socket in a private folder."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from torch import Tensor

from learning.backends.protocol import (
    LossSettings,
    MemorySettings,
    TokenisedExample,
    TrainingSample,
)
from learning.models.lora import Weights
from learning.sampling.generation import Generation


@dataclass(frozen=True)
class Start:
    """The first message to a rank: what to load."""

    model: str
    dtype: str
    four_bit: bool
    adapter: Path
    settings: MemorySettings
    halvings: int
    """How often to halve the budget: once for each time that the ranks have run out of memory."""


@dataclass(frozen=True)
class Started:
    """A rank's answer to `Start`."""

    backend: str
    token_budget: int


@dataclass(frozen=True)
class Sampling:
    """Asks for the rollouts of each generation."""

    generations: Sequence[Generation]
    stop_tokens: frozenset[int]


@dataclass(frozen=True)
class Logprobs:
    """Asks for the log-probabilities of each reply."""

    examples: Sequence[TokenisedExample]


@dataclass(frozen=True)
class NextTokens:
    """Asks for the likeliest tokens after each prompt."""

    prompts: Sequence[tuple[int, ...]]
    count: int


@dataclass(frozen=True)
class Gradients:
    """Asks for the gradient of these samples' loss."""

    samples: Sequence[TrainingSample]
    loss: LossSettings


@dataclass(frozen=True)
class GradientResult:
    """A rank's answer to `Gradients`."""

    loss: float
    total_gradient: Tensor | None
    """The sum of all ranks' gradients, as one vector. Only rank 0 sends it."""


Work = Sampling | Logprobs | NextTokens | Gradients


@dataclass(frozen=True)
class RankRequest:
    """Each message to a rank after `Start`."""

    work: Work
    """This rank's share, which may be empty."""
    weights: Weights | None
    """The adapter's weights, where they have changed since the last request."""


@dataclass(frozen=True)
class RankFailure:
    """A rank's last message, in place of an answer."""

    message: str
    cause: Literal["memory", "user", "other"]


def send(connection: Connection, message: object) -> None:
    # The connection's own pickler would move tensors to /dev/shm, which is tiny in a container.
    connection.send_bytes(pickle.dumps(message))


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())
