"""The backend whose passes run on several ranks.

The trainer's process keeps the adapter and the optimiser, and the ranks keep nothing that cannot be
made again. So ranks that die are started anew, and the request is repeated.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor

from learning.backends.budget import halve_tokens
from learning.backends.protocol import (
    LossSettings,
    MemorySettings,
    TokenisedExample,
    TopLogprobs,
    TrainingSample,
)
from learning.backends.sharded import messages
from learning.backends.sharded.group import RankGroup, RankGroupError
from learning.errors import UserError
from learning.models import lora
from learning.models.policy import Policy
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample, Sampler

logger = logging.getLogger(__name__)

_Item = TypeVar("_Item")
_MAX_RESTARTS = 2


class ShardedBackend:
    """Divides each batch among the ranks, and joins their results."""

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
        self._sent_weights: lora.Weights = {}
        # Empty work starts the ranks, which then report their backend and their budget.
        self._run_on_ranks([messages.Logprobs(())] * ranks)

    def sampler(self, stop_tokens: frozenset[int]) -> Sampler:
        return _RanksSampler(self, stop_tokens)

    def sample(
        self, generations: Sequence[Generation], stop_tokens: frozenset[int]
    ) -> list[Generation]:
        """Return copies of the generations, with the rollouts that the ranks have sampled."""
        all_rollouts = self._map_over_ranks(
            generations,
            sequences=[generation.prompt for generation in generations],
            work_for=lambda share: messages.Sampling(share, stop_tokens),
        )
        pairs = zip(generations, all_rollouts, strict=True)
        return [replace(generation, rollouts=rollouts) for generation, rollouts in pairs]

    def logprobs(self, examples: Sequence[TokenisedExample]) -> list[Tensor]:
        return self._map_over_ranks(
            examples,
            sequences=[example.inputs for example in examples],
            work_for=messages.Logprobs,
        )

    def top_logprobs(self, prompts: Sequence[tuple[int, ...]], count: int) -> list[TopLogprobs]:
        return self._map_over_ranks(
            prompts,
            sequences=prompts,
            work_for=lambda share: messages.NextTokens(share, count),
        )

    def compute_gradients(self, samples: Sequence[TrainingSample], loss: LossSettings) -> float:
        work = []
        for positions in self._divide([sample.example.inputs for sample in samples]):
            share = [samples[position] for position in positions]
            work.append(messages.Gradients(share, loss))
        results: list[messages.GradientResult] = self._run_on_ranks(work)

        total = results[0].total_gradient
        assert total is not None
        weights = list(lora.trainable_weights(self.model).values())
        gradients = total.split([weight.numel() for weight in weights])
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.view_as(weight).to(weight.device)
        return float(sum(result.loss for result in results))

    def close(self, *, immediately: bool = False) -> None:
        if self.group:
            self.group.end(immediately=immediately)
        self.group = None

    def _map_over_ranks(
        self,
        items: Sequence[_Item],
        sequences: Sequence[tuple[int, ...]],
        work_for: Callable[[list[_Item]], messages.Work],
    ) -> list[Any]:
        """Divide the items among the ranks, and return a result for each, in their order.

        `sequences` has each item's tokens.
        """
        rank_positions = self._divide(sequences)
        work = []
        for positions in rank_positions:
            share = [items[position] for position in positions]
            work.append(work_for(share))
        answers = self._run_on_ranks(work)

        results: dict[int, Any] = {}
        for positions, answer in zip(rank_positions, answers, strict=True):
            results.update(zip(positions, answer, strict=True))
        return [results[position] for position in range(len(items))]

    def _divide(self, sequences: Sequence[tuple[int, ...]]) -> list[list[int]]:
        """Return each rank's positions. Sequences with a common prefix stay together."""
        order = sorted(range(len(sequences)), key=lambda position: sequences[position])
        edges = [len(order) * rank // self._ranks for rank in range(self._ranks + 1)]
        return [order[start:end] for start, end in pairwise(edges)]

    def _run_on_ranks(self, work: Sequence[messages.Work]) -> list[Any]:
        """Give each rank its work, and return their answers. Ranks that fail are restarted."""
        restarts = 0
        while True:
            try:
                group = self.group or self._start()
                weights = self._changed_weights()
                return group.exchange([messages.RankRequest(share, weights) for share in work])
            except RankGroupError as error:
                self.close(immediately=True)
                cause = error.failure.cause if error.failure else "other"
                if cause == "user":
                    raise UserError(str(error)) from error

                if cause == "memory" and self.token_budget:
                    self.token_budget = halve_tokens(self.token_budget)
                    self._halvings += 1
                else:
                    restarts += 1
                if restarts > _MAX_RESTARTS:
                    raise UserError(f"{error} The worker's log has more.") from error
                logger.warning("Starting the ranks again. %s", error)
            except BaseException:
                self.close(immediately=True)
                raise

    def _start(self) -> RankGroup:
        group = RankGroup(self._ranks)
        self.group = group
        self._sent_weights = {}
        adapter = lora.export(self.model, lora.snapshot(self.model), group.folder / "adapter")
        start = messages.Start(
            model=self._base,
            dtype=str(self.model.dtype).removeprefix("torch."),
            four_bit=self._four_bit,
            adapter=adapter,
            settings=self._settings,
            halvings=self._halvings,
        )

        group.start()
        answers: list[messages.Started] = group.exchange([start] * self._ranks)
        self.name = f"{answers[0].backend} on {self._ranks} ranks"
        self.token_budget = min(answer.token_budget for answer in answers)
        return group

    def _changed_weights(self) -> lora.Weights | None:
        """Return the adapter's weights, or None if the ranks already have them."""
        weights = {name: weight.cpu() for name, weight in lora.snapshot(self.model).items()}
        sent = self._sent_weights
        if sent and all(torch.equal(weight, sent[name]) for name, weight in weights.items()):
            return None
        self._sent_weights = weights
        return weights


@dataclass(frozen=True)
class _RanksSampler:
    """Samples on the ranks. They keep no cache from one call to the next."""

    backend: ShardedBackend
    stop_tokens: frozenset[int]
    is_remote = False

    def session(self, *, for_gradient: bool = False) -> AbstractContextManager[Sample]:
        return nullcontext(self._sample)

    def _sample(
        self, generations: Sequence[Generation], *, continued: bool = False
    ) -> Sequence[Generation]:
        return self.backend.sample(generations, self.stop_tokens)
