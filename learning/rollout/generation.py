"""What to sample, and how the next tokens are drawn."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.errors import UserError
from learning.models.chat import ChatRenderer
from learning.rollout.constraints import Constraint, ConstraintState, Unenforceable, apply_masks
from learning.rollout.stop_strings import StopStrings
from learning.rollout.structured_outputs import constraint_for
from learning.types import RequestSettings, Rollout

_TOKENS_A_BIN = 256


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
    stop: StopStrings | None = None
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
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)

    @property
    def is_filtered(self) -> bool:
        """Whether tokens are drawn from another distribution than the model's own."""
        is_truncated = self.top_p < 1 or self.top_k > 0 or self.min_p > 0
        return self.temperature != 1 or is_truncated or self.has_penalties


def generation_for(
    chat: ChatRenderer,
    prompt: tuple[int, ...],
    settings: RequestSettings,
    *,
    max_tokens: int,
    count: int = 1,
    rng: np.random.Generator,
    policy_version: int = 0,
    tools: Sequence[Any] = (),
) -> Generation:
    """Return a generation that obeys all of a request's settings but its `max_tokens`."""
    generation = Generation(
        prompt,
        max_tokens,
        count,
        temperature=1.0 if settings.temperature is None else settings.temperature,
        top_p=settings.top_p or 1.0,
        top_k=settings.top_k or 0,
        min_p=settings.min_p or 0.0,
        presence_penalty=settings.presence_penalty or 0.0,
        frequency_penalty=settings.frequency_penalty or 0.0,
        repetition_penalty=settings.repetition_penalty or 1.0,
        stop=StopStrings.of(chat, settings.stop or ()),
        rng=rng,
        policy_version=policy_version,
    )
    try:
        generation.constraint = constraint_for(chat, prompt, settings, tools)
    except Unenforceable as error:
        generation.unenforced = str(error)
    return generation


@dataclass(frozen=True)
class Branch:
    """The samples of a generation that are equal so far."""

    generation: Generation
    count: int
    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    advanced_state: ConstraintState | None = None
    """The constraint's state after `tokens`, once there are some."""

    @property
    def state(self) -> ConstraintState | None:
        constraint = self.generation.constraint
        return self.advanced_state or (constraint.start() if constraint else None)

    @property
    def has_stop_string(self) -> bool:
        stop = self.generation.stop
        return stop is not None and stop.ends(self.tokens)

    def extended(self, token: int, logprob: float, count: int) -> "Branch":
        """Return the branch of the `count` samples that drew this token next."""
        state = self.state
        return Branch(
            self.generation,
            count,
            (*self.tokens, token),
            (*self.logprobs, logprob),
            state.after(token) if state else None,
        )


def draw(branches: Sequence[Branch], logits: Tensor) -> list[tuple[int, int, float, int]]:
    """Return each branch's position, a token, its log-probability, and how many samples drew it.

    It works on the logits' device, [branches, vocabulary], and only the results leave it.
    """
    if any(branch.generation.constraint for branch in branches):
        states = [branch.state for branch in branches]
        logits = apply_masks(logits, [state.allowed() if state else None for state in states])
    logprobs = logits.float().log_softmax(-1)
    if logprobs[:, 0].isnan().any():
        raise UserError("The model's output is not a number: lower the learning rate.")
    weights = logprobs.exp()
    for row, branch in enumerate(branches):
        if branch.generation.is_filtered:
            weights[row] = _filtered(branch, logits[row].float())
    rows = torch.tensor([row for row, branch in enumerate(branches) for _ in range(branch.count)])
    numbers = [branch.generation.rng.random((2, branch.count)) for branch in branches]
    uniform = torch.from_numpy(np.concatenate(numbers, axis=1)).to(logits.device)
    rows = rows.to(logits.device)
    # A bin and then a token in it, since a running sum of the whole vocabulary is slow.
    if spare := -weights.shape[1] % _TOKENS_A_BIN:
        weights = torch.nn.functional.pad(weights, (0, spare))
    bins = weights.unflatten(1, (-1, _TOKENS_A_BIN))
    chosen = _pick(bins.sum(-1)[rows], uniform[0])
    tokens = chosen * _TOKENS_A_BIN + _pick(bins[rows, chosen], uniform[1])
    drawn = zip(rows.tolist(), tokens.tolist(), logprobs[rows, tokens].tolist(), strict=True)
    return sorted((*found, count) for found, count in Counter(drawn).items())


def _pick(weights: Tensor, uniform: Tensor) -> Tensor:
    edges = weights.cumsum(1, dtype=torch.float64)
    return torch.searchsorted(edges, uniform[:, None] * edges[:, -1:], right=True)[:, 0]


def _filtered(branch: Branch, logits: Tensor) -> Tensor:
    """Return the weights to draw by, after the request's filters in the order that vLLM has."""
    asked = branch.generation
    if asked.has_penalties:
        logits = _penalised(branch, logits)
    if asked.temperature < 1e-5:
        return torch.zeros_like(logits).index_fill_(0, logits.max(0, keepdim=True).indices, 1)
    # The likeliest token weighs 1, which min_p is relative to.
    weights = ((logits - logits.max()) / asked.temperature).exp()
    if asked.min_p > 0:
        weights[weights < asked.min_p] = 0
    if asked.top_p < 1 or asked.top_k > 0:
        ranked, order = weights.sort(descending=True)
        if asked.top_k > 0:
            ranked[asked.top_k :] = 0
        before = (ranked.cumsum(0) - ranked) / ranked.sum()
        weights[order] = ranked * (before < asked.top_p)
    return weights


def _penalised(branch: Branch, logits: Tensor) -> Tensor:
    """Apply the three penalties. Only the repetition penalty counts the prompt's tokens."""
    asked = branch.generation
    logits = logits.clone()
    if asked.repetition_penalty != 1:
        seen = list({*asked.prompt, *branch.tokens})
        repeated = logits[seen]
        penalty = asked.repetition_penalty
        penalised = torch.where(repeated > 0, repeated / penalty, repeated * penalty)
        # An extreme penalty must not make a logit infinite, nor bring back a masked token.
        logits[seen] = torch.where(repeated.isinf(), repeated, penalised.nan_to_num())
    counts = Counter(branch.tokens)
    frequencies = logits.new_tensor(list(counts.values()))
    logits[list(counts)] -= asked.presence_penalty + asked.frequency_penalty * frequencies
    return logits
