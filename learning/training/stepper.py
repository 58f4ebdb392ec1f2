"""One step of training: sample groups, score them, and update the adapter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.errors import UserError
from learning.rewards.rubric import Grader
from learning.rollout import lora
from learning.rollout.generation import Generation
from learning.rollout.policy import Policy
from learning.rollout.remote import RemoteSampler
from learning.rollout.sampler import sample
from learning.rollout.tree_pass import TreePass
from learning.training import grpo, warm_start
from learning.training.budget import Budget
from learning.training.config import TrainingConfig
from learning.training.figures import check_scoring
from learning.training.groups import Group, Member, Prompted
from learning.training.logprobs import Example
from learning.training.loss import kl_penalty
from learning.training.optimiser import Optimiser
from learning.training.ranks import Ranks

Weights = dict[str, Tensor]
_PROBED_GROUPS, _PROBED_ROLLOUTS, _ROUNDING = 2, 4, 0.02


@dataclass
class Batch:
    groups: list[Group]
    sampled: TreePass | None = None
    published: Weights | None = None
    """What a server was given to sample with."""


class Stepper:
    def __init__(
        self,
        policy: Policy,
        grader: Grader,
        config: TrainingConfig,
        remote: RemoteSampler | None = None,
    ) -> None:
        """`policy` has the adapter, and `config` leaves nothing open."""
        self._policy, self._model, self._grader, self._config = policy, policy.model, grader, config
        self._remote = remote
        self.ranks, self.budget = Ranks(policy.model), Budget.of(config, policy.model)

    def begin(self, items: Sequence[Prompted], step: int, version: int) -> Callable[[], Batch]:
        """Does the part that needs the weights. The rest may run while they are updated."""
        config = self._config

        def generations() -> list[Generation]:
            return [
                Generation(
                    item.tokens,
                    config.max_new_tokens or 1,
                    count=config.group_size or 1,
                    rng=np.random.default_rng([config.seed, step, position]),
                    policy_version=version,
                )
                for position, item in enumerate(items)
            ]

        if remote := self._remote:
            adapter, weights = remote.publish(self._model), lora.snapshot(self._model)

            def finish() -> Batch:
                remote.sample(adapter, self._policy.chat.stop_tokens, asked := generations())
                return Batch(self._scored(items, asked), published=weights)

            return finish
        done, kept = self._sample(generations, reuse=not config.overlap)
        return lambda: Batch(self._scored(items, done), kept)

    def learn(self, batch: Batch, optimiser: Optimiser, step: int, start: Weights) -> None:
        if not (lessons := grpo.lessons_in(batch.groups)):
            return
        config = self._config
        settings: dict[str, Any] = {
            "tokens": sum(it.rollout.count * len(it.rollout.tokens) for it in lessons),
            "config": config,
            "budget": self.budget,
            "anchor": start if config.kl_weight else None,
        }

        def accumulate() -> None:
            # Let go of here, so that a second try has its memory.
            sampled, batch.sampled = batch.sampled, None
            work = partial(grpo.accumulate_gradients, sampled=sampled, **settings)
            self.ranks.share(work, lessons)

        self.budget.fitting(self._model, accumulate)
        optimiser.update(step)

    def imitate(self, examples: Sequence[Example], optimiser: Optimiser, step: int) -> float:
        """One supervised step, and its loss."""
        tokens = sum(len(example.reply) for example in examples)
        work = partial(warm_start.accumulate_gradients, tokens=tokens, budget=self.budget)
        losses = self.budget.fitting(self._model, lambda: self.ranks.share(work, examples))
        optimiser.update(step)
        return sum(losses)

    def validate(self, items: Sequence[Prompted]) -> float | None:
        """The mean reward of greedy replies. A vetoed or cut-off reply earns nothing."""
        limit = self._config.max_new_tokens or 1
        done, _ = self._sample(
            lambda: [Generation(it.tokens, limit, temperature=0) for it in items]
        )
        rewards = []
        for [member] in (group.members for group in self._scored(items, done)):
            cut_off = self._config.demote_cut_off and not member.rollout.finished
            if (reward := member.grade.reward) is not None:
                rewards.append(min(0.0, reward) if cut_off or member.grade.vetoed else reward)
        return float(np.mean(rewards)) if rewards else None

    def divergence(self, batch: Batch, start: Weights) -> float:
        """KL for each token, from the policy at GRPO's start, on a few rollouts."""
        examples, sampled = self._probe(batch)
        return float(kl_penalty(sampled, self._under(start, examples)).mean())

    def mismatch(self, batch: Batch, published: Weights) -> float:
        """The mean gap between the server's log-probabilities and ours, under the same weights."""
        examples, served = self._probe(batch)

        def gap(weights: Weights) -> float:
            return float((self._under(weights, examples) - served).abs().mean())

        ours = gap(published)
        if (
            ours > _ROUNDING
            and (base := gap({k: it * 0 for k, it in published.items()})) < ours / 2
        ):
            raise UserError(
                f"The server samples from the base model, with no adapter: its log-probabilities "
                f"are {ours:.2f} from the adapter's and {base:.2f} from the base's. Check that it "
                "supports LoRA on every linear layer of this model."
            )
        if not ours <= self._config.max_mismatch:
            raise UserError(
                f"The server samples from other weights: its log-probabilities are {ours:.2f} from "
                "the trainer's. Check its base model, revision and quantisation."
            )
        return ours

    def _under(self, weights: Weights, examples: list[Example]) -> Tensor:
        work = partial(grpo.logprobs_under, weights, self._model, examples)
        return self.budget.fitting(self._model, work)

    def _probe(self, batch: Batch) -> tuple[list[Example], Tensor]:
        rng, examples, logprobs = np.random.default_rng(0), [], list[float]()
        for group in batch.groups[:_PROBED_GROUPS]:
            counts = np.array([member.rollout.count for member in group.members])
            for drawn in rng.choice(len(counts), _PROBED_ROLLOUTS, p=counts / counts.sum()):
                examples.append(Example(group.item.tokens, group.members[drawn].rollout.tokens))
                logprobs += group.members[drawn].rollout.logprobs
        return examples, torch.tensor(logprobs, device=self._model.device)

    def _sample(
        self, generations: Callable[[], list[Generation]], reuse: bool = False
    ) -> tuple[list[Generation], TreePass | None]:
        def attempt() -> list[tuple[Sequence[Generation], TreePass | None]]:
            keep = self.budget.reused_nodes if reuse and self.ranks.size == 1 else 0
            stops = self._policy.chat.stop_tokens
            work = partial(_sample_share, stops, self.budget.sampling_tokens, keep)
            return self.ranks.share(work, generations())

        shares = self.budget.fitting(self._model, attempt)
        return [generation for share, _ in shares for generation in share], shares[0][1]

    def _scored(self, items: Sequence[Prompted], generations: Sequence[Generation]) -> list[Group]:
        texts = [
            [self._policy.chat.text(it.tokens) for it in done.rollouts] for done in generations
        ]
        answers = [(item.task, it) for item, own in zip(items, texts, strict=True) for it in own]
        grades = iter(self._grader.grade(answers))
        groups = [
            Group(item, [Member(*it, next(grades)) for it in zip(done.rollouts, own, strict=True)])
            for item, done, own in zip(items, generations, texts, strict=True)
        ]
        check_scoring(groups)
        for group in groups:
            grpo.set_advantages(group, self._config)
        return groups


def _sample_share(
    stops: frozenset[int], tokens: int, keep: int, model: Any, generations: Sequence[Generation]
) -> tuple[Sequence[Generation], TreePass | None]:
    return generations, sample(model, stops, generations, tokens, keep)
