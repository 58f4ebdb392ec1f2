"""What to sample, and the samples that are under way."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from learning.sampling.masks import Constraint, ConstraintState
from learning.types import Rollout


class StopCondition(Protocol):
    """Ends a reply at one of a request's stop strings."""

    @property
    def strings(self) -> tuple[str, ...]: ...

    def ends(self, tokens: Sequence[int]) -> bool:
        """Tell whether the last token completes one of the strings."""


@dataclass(eq=False)
class Generation:
    """`count` replies to one prompt. The sampler fills in `rollouts`."""

    prompt: tuple[int, ...]
    max_tokens: int
    count: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    stop: StopCondition | None = None
    constraint: Constraint | None = None
    """With one, the rollouts' log-probabilities are those of the masked distribution."""
    unenforced: str = ""
    """Why there is no constraint, where the request asks for one that cannot be enforced."""
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    policy_version: int = 0
    rollouts: list[Rollout] = field(default_factory=list)

    @property
    def done(self) -> bool:
        return sum(rollout.count for rollout in self.rollouts) == self.count

    @property
    def has_penalties(self) -> bool:
        if self.presence_penalty or self.frequency_penalty:
            return True
        return self.repetition_penalty != 1

    @property
    def is_filtered(self) -> bool:
        """Tell whether tokens are drawn from another distribution than the model's own."""
        is_truncated = self.top_p < 1 or self.top_k > 0 or self.min_p > 0
        return self.temperature != 1 or is_truncated or self.has_penalties


@dataclass
class Branch:
    """The samples of a generation that are equal so far."""

    generation: Generation
    count: int
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    advanced_state: ConstraintState | None = None
    """The constraint's state after `tokens`, once there are some."""

    @property
    def state(self) -> ConstraintState | None:
        """Return the constraint's present state, or None if there is no constraint."""
        if self.advanced_state:
            return self.advanced_state
        constraint = self.generation.constraint
        return constraint.start() if constraint else None

    @property
    def has_stop_string(self) -> bool:
        stop = self.generation.stop
        return stop is not None and stop.ends(self.tokens)

    def fork(self, count: int) -> "Branch":
        """Return a branch of its own for `count` of the samples."""
        return Branch(
            generation=self.generation,
            count=count,
            tokens=self.tokens.copy(),
            logprobs=self.logprobs.copy(),
            advanced_state=self.advanced_state,
        )

    def append(self, token: int, logprob: float) -> None:
        state = self.state
        if state:
            self.advanced_state = state.after(token)
        self.tokens.append(token)
        self.logprobs.append(logprob)

    def rollout(self, *, finished: bool) -> Rollout:
        """Return the branch as a rollout. It is not `finished` if it was cut off."""
        return Rollout(
            tuple(self.tokens),
            tuple(self.logprobs),
            finished=finished,
            count=self.count,
            policy_version=self.generation.policy_version,
        )
