"""What is compared, and what an entailment model takes and gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from learning.types import Prompt, Reply

LIKELY = 0.5
"""An entailment model's probability of at least this counts as a yes."""
BEST_NEAR_MISS = 0.45
"""Partial credit stays under this, so that it orders wrong replies and never passes one."""


@dataclass(frozen=True)
class ReplyAndReference:
    """A reply to compare with the reference for the same prompt."""

    prompt: Prompt
    reference: Reply
    reply: Reply


class Inference(NamedTuple):
    """The probabilities that a premise entails a hypothesis, and that it contradicts it."""

    entailment: float
    contradiction: float


Entailment: TypeAlias = Callable[[Sequence[tuple[str, str]]], list[Inference]]
"""Takes pairs of a premise and a hypothesis, and returns an inference for each."""
