"""One step of training: sample groups, score them, and update the adapter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.environment.world import Environment
from learning.errors import UserError
from learning.models import lora
from learning.models.policy import Policy
from learning.rewards.rubric import Grader
from learning.rewards.terms import Rubric
from learning.rollout.remote import RemoteSampler
from learning.rollout.tree_pass import TreePass
from learning.training import grpo, supervised
from learning.training.attempting import Attempter
from learning.training.config import TrainingConfig
from learning.training.figures import check_scoring
from learning.training.groups import Group, Prompted
from learning.training.logprobs import Example
from learning.training.loss import kl_penalty
from learning.training.optimiser import Optimiser, rise_and_fall
from learning.training.scoring import Attempts, graded

Weights = dict[str, Tensor]
_PROBED_GROUPS, _PROBED_ROLLOUTS, _ROUNDING = 2, 4, 0.02
_VALIDATED_TOGETHER = 48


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
        environment: Environment | None = None,
    ) -> None:
        """`policy` has the adapter, and `config` leaves nothing open."""
        self._policy, self._model, self._grader, self._config = policy, policy.model, grader, config
        self.attempter = Attempter(policy, config, remote, environment or Environment())
        self._remote, self.budget = remote, self.attempter.budget

    def begin(self, items: Sequence[Prompted], step: int, version: int) -> Callable[[], Batch]:
        """Does the part that needs the weights. The rest may run while they are updated."""
        with_weights = partial(self.attempter.attempts, items, (self._config.seed, step), version)
        if self._remote:
            serving, weights = self.attempter.sampling(), lora.snapshot(self._model)

            def finish() -> Batch:
                with serving as sample:
                    attempts = with_weights(sample)[0]
                return Batch(self._scored(attempts), published=weights)

            return finish
        attempts, kept = with_weights(reuse=not self._config.overlap)
        return lambda: Batch(self._scored(attempts), kept)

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
            self.attempter.ranks.share(work, lessons)

        self.budget.fitting(self._model, accumulate)
        optimiser.update(rise_and_fall(step, config.steps or step))

    def imitate(
        self, examples: Sequence[Example], optimiser: Optimiser, share_of_rate: float
    ) -> float:
        """Take one supervised step, and return its loss."""
        tokens = sum(len(example.reply) for example in examples)
        work = partial(supervised.accumulate_gradients, tokens=tokens, budget=self.budget)
        losses = self.budget.fitting(
            self._model, lambda: self.attempter.ranks.share(work, examples)
        )
        optimiser.update(share_of_rate)
        return sum(losses)

    def log_likelihoods(self, examples: Sequence[Example]) -> list[float]:
        work = partial(supervised.log_likelihoods, self._model, examples, budget=self.budget)
        return self.budget.fitting(self._model, work)

    def agreement(self, items: Sequence[Prompted]) -> list[float]:
        """Score one reply to each task against its reference alone, as the gate would."""
        attempts = self.attempter.attempts(items, None, 0)[0]
        term = self._grader.rubric.reference_term.model_copy(update={"role": "reward"})
        groups = graded(replace(self._grader, rubric=Rubric(terms=[term])), attempts)
        check_scoring(groups)
        rewards = (member.grade.reward for group in groups for member in group.members)
        return [reward for reward in rewards if reward is not None]

    def validate(self, items: Sequence[Prompted]) -> float | None:
        """Return the mean reward, decoding as the gate does. An unfit reply earns nothing."""
        # In parts, so that each part's episodes fit one tree.
        size = _VALIDATED_TOGETHER if any(it.task.episode for it in items) else len(items) + 1
        attempts = [
            own
            for start in range(0, len(items), size)
            for own in self.attempter.attempts(items[start : start + size], None, 0)[0]
        ]
        groups = self._scored(attempts)
        # Or a checkpoint that leaves the recordings would be judged on its few survivors.
        lowest = -sum(it.weight for it in self._grader.rubric.terms if it.role == "penalty")
        rewards = [lowest for group in groups for it in group.dropped if it.unrecorded]
        for member in (it for group in groups for it in group.members):
            cut_off = self._config.demote_cut_off and not member.rollout.finished
            unfit = cut_off or member.breaks_schema or member.grade.vetoed
            if (reward := member.grade.reward) is not None:
                rewards.append(min(0.0, reward) if unfit else reward)
        return float(np.mean(rewards)) if rewards else None

    def divergence(self, batch: Batch, start: Weights) -> float:
        """KL for each token, from the policy at GRPO's start, on a few rollouts."""
        examples, sampled = self._probe(batch)
        if not examples:
            return 0.0
        return float(kl_penalty(sampled, self._under(start, examples)).mean())

    def mismatch(self, batch: Batch, published: Weights) -> float:
        """The mean gap between the server's log-probabilities and ours, under the same weights."""
        examples, served = self._probe(batch)
        if not examples:
            return 0.0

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
        for group in [it for it in batch.groups if it.members][:_PROBED_GROUPS]:
            counts = np.array([member.rollout.count for member in group.members])
            for drawn in rng.choice(len(counts), _PROBED_ROLLOUTS, p=counts / counts.sum()):
                for turn in group.members[drawn].turns:
                    examples.append(Example(turn.prompt, turn.rollout.tokens, turn.constraint))
                    logprobs += turn.rollout.logprobs
        return examples, torch.tensor(logprobs, device=self._model.device)

    def _scored(self, attempts: Sequence[Attempts]) -> list[Group]:
        return self.with_advantages(graded(self._grader, attempts))

    def with_advantages(self, groups: list[Group]) -> list[Group]:
        check_scoring(groups)
        for group in groups:
            grpo.set_advantages(group, self._config)
        return groups
