"""What the trainer and its ranks say to each other, over a socket in a private folder."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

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
    model: str
    dtype: str
    four_bit: bool
    adapter: Path
    settings: MemorySettings
    halvings: int
    """How often memory has run out, each time with the ranks' end."""


@dataclass(frozen=True)
class Started:
    backend: str
    token_budget: int


@dataclass(frozen=True)
class Sampling:
    generations: Sequence[Generation]
    stop_tokens: frozenset[int]


@dataclass(frozen=True)
class Logprobs:
    examples: Sequence[TokenisedExample]


@dataclass(frozen=True)
class NextTokens:
    prompts: Sequence[tuple[int, ...]]
    count: int


@dataclass(frozen=True)
class Gradients:
    samples: Sequence[TrainingSample]
    loss: LossSettings


Work = Sampling | Logprobs | NextTokens | Gradients


@dataclass(frozen=True)
class RankRequest:
    work: Work
    """This rank's share, which may be empty."""
    weights: Weights | None
    """The adapter's, where they have changed since the last request."""


@dataclass(frozen=True)
class RankFailure:
    message: str
    cause: Literal["memory", "user", "other"]


def send(connection: Connection, message: object) -> None:
    # The connection's own pickler would move tensors to /dev/shm, which is tiny in a container.
    connection.send_bytes(pickle.dumps(message))


def receive(connection: Connection) -> Any:
    return pickle.loads(connection.recv_bytes())
