"""The backend whose passes run on several ranks.

The trainer's process keeps the adapter and the optimiser, and the ranks keep nothing that cannot be
made again. So ranks that die are started anew, and the request is repeated.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from learning.backends.budget import halved
from learning.backends.protocol import (
    LossSettings,
    MemorySettings,
    TokenisedExample,
    TopLogprobs,
    TrainingSample,
)
from learning.backends.sharded import messages
from learning.backends.sharded.group import RankGroup, RanksFailed
from learning.errors import UserError
from learning.models import lora
from learning.models.policy import Policy
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample, Sampler

logger = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_RESTARTS = 2


class ShardedBackend:
    def __init__(
        self, policy: Policy, settings: MemorySettings, ranks: int, *, four_bit: bool = False
    ) -> None:
        self.model = policy.model
        self.name = ""
        self.token_budget = 0
        self.group: RankGroup | None = None
        self._base = policy.name
        self._settings = settings
        self._halvings = 0
        self._ranks = ranks
        self._four_bit = four_bit
        self._sent: lora.Weights = {}
        self._ask([messages.Logprobs(())] * ranks)

    def sampler(self, stop_tokens: frozenset[int]) -> Sampler:
        return _RanksSampler(self, stop_tokens)

    def sample(
        self, generations: Sequence[Generation], stop_tokens: frozenset[int]
    ) -> list[Generation]:
        rollouts = self._mapped(
            generations,
            lambda generation: generation.prompt,
            lambda share: messages.Sampling(share, stop_tokens),
        )
        pairs = zip(generations, rollouts, strict=True)
        return [replace(generation, rollouts=own) for generation, own in pairs]

    def logprobs(self, examples: Sequence[TokenisedExample]) -> list[Tensor]:
        return self._mapped(examples, lambda example: example.inputs, messages.Logprobs)

    def top_logprobs(self, prompts: Sequence[tuple[int, ...]], count: int) -> list[TopLogprobs]:
        return self._mapped(prompts, tuple, lambda share: messages.NextTokens(share, count))

    def compute_gradients(self, samples: Sequence[TrainingSample], loss: LossSettings) -> float:
        shares = self._shares([sample.example.inputs for sample in samples])
        answers = self._ask(
            [messages.Gradients([samples[position] for position in own], loss) for own in shares]
        )
        weights = list(lora.trainable_weights(self.model).values())
        gradients = answers[0][1].split([weight.numel() for weight in weights])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight).to(weight.device)
        return float(sum(own_loss for own_loss, _ in answers))

    def close(self, *, at_once: bool = False) -> None:
        if self.group:
            self.group.end(at_once=at_once)
        self.group = None

    def _mapped(
        self,
        items: Sequence[_Item],
        tokens_of: Callable[[_Item], tuple[int, ...]],
        work_for: Callable[[list[_Item]], messages.Work],
    ) -> list[Any]:
        """Share the items among the ranks, and return a result for each, in their order."""
        shares = self._shares([*map(tokens_of, items)])
        answers = self._ask([work_for([items[position] for position in own]) for own in shares])
        results: dict[int, Any] = {}
        for positions, answer in zip(shares, answers, strict=True):
            results.update(zip(positions, answer, strict=True))
        return [results[position] for position in range(len(items))]

    def _shares(self, sequences: Sequence[tuple[int, ...]]) -> list[list[int]]:
        """Return each rank's positions. Sequences that begin alike stay together."""
        order = sorted(range(len(sequences)), key=sequences.__getitem__)
        edges = [len(order) * rank // self._ranks for rank in range(self._ranks + 1)]
        return [order[start:end] for start, end in zip(edges, edges[1:], strict=False)]

    def _ask(self, work: Sequence[messages.Work]) -> list[Any]:
        restarts = 0
        while True:
            try:
                group = self.group or self._start()
                weights = self._changed_weights()
                return group.ask([messages.RankRequest(share, weights) for share in work])
            except RanksFailed as error:
                self.close(at_once=True)
                cause = error.failure.cause if error.failure else "other"
                if cause == "user":
                    raise UserError(str(error)) from error
                if cause == "memory" and self.token_budget:
                    self.token_budget = halved(self.token_budget)
                    self._halvings += 1
                elif (restarts := restarts + 1) > _RESTARTS:
                    raise UserError(f"{error} The worker's log has more.") from error
                logger.warning("Starting the ranks again. %s", error)
            except BaseException:
                self.close(at_once=True)
                raise

    def _start(self) -> RankGroup:
        group = self.group = RankGroup(self._ranks)
        self._sent = {}
        adapter = lora.export(self.model, lora.snapshot(self.model), group.folder / "adapter")
        dtype = str(self.model.dtype).removeprefix("torch.")
        start = messages.Start(
            self._base, dtype, self._four_bit, adapter, self._settings, self._halvings
        )
        group.start()
        started = group.ask([start] * self._ranks)
        self.name = f"{started[0].backend} on {self._ranks} ranks"
        self.token_budget = min(answer.token_budget for answer in started)
        return group

    def _changed_weights(self) -> lora.Weights | None:
        weights = {name: weight.cpu() for name, weight in lora.snapshot(self.model).items()}
        if self._sent and all(map(torch.equal, weights.values(), self._sent.values())):
            return None
        self._sent = weights
        return weights


@dataclass(frozen=True)
class _RanksSampler:
    backend: ShardedBackend
    stop_tokens: frozenset[int]
    is_remote = False

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        return nullcontext(self._sample)

    def _sample(
        self, generations: Sequence[Generation], *, continued: bool = False
    ) -> Sequence[Generation]:
        return self.backend.sample(generations, self.stop_tokens)
