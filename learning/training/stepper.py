"""One step of training: sample groups, score them, and update the adapter."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.environment.episode import Episode
from learning.environment.world import Environment
from learning.errors import UserError
from learning.rewards.rubric import Grader
from learning.rollout import lora
from learning.rollout.generation import Generation
from learning.rollout.policy import Policy
from learning.rollout.policy_agent import PolicyAgent, Sample
from learning.rollout.remote import RemoteSampler
from learning.rollout.sampler import TurnSampler, sample
from learning.rollout.tree_pass import TreePass
from learning.training import grpo, warm_start
from learning.training.budget import Budget
from learning.training.config import TrainingConfig
from learning.training.figures import check_scoring
from learning.training.groups import Group, Prompted
from learning.training.logprobs import Example
from learning.training.loss import kl_penalty
from learning.training.optimiser import Optimiser
from learning.training.ranks import Ranks
from learning.training.scoring import Attempt, Attempts, graded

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
        self._remote, self._environment = remote, environment or Environment()
        self.ranks, self.budget = Ranks(policy.model), Budget.of(config, policy.model)

    def begin(self, items: Sequence[Prompted], step: int, version: int) -> Callable[[], Batch]:
        """Does the part that needs the weights. The rest may run while they are updated."""
        with_weights = partial(self._attempts, items, (self._config.seed, step), version)
        if self._remote:
            serving, weights = self.sampling(), lora.snapshot(self._model)

            def finish() -> Batch:
                with serving as sample:
                    attempts = with_weights(sample)[0]
                return Batch(self._scored(attempts), published=weights)

            return finish
        attempts, kept = with_weights(reuse=not self._config.overlap)
        return lambda: Batch(self._scored(attempts), kept)

    def sampling(self) -> AbstractContextManager[Sample]:
        """Under the present weights, wherever the run's rollouts come from."""
        if (remote := self._remote) is None:
            return nullcontext(lambda asked: self._sample(asked)[0])
        adapter = remote.publish(self._model)

        def sample(asked: list[Generation]) -> list[Generation]:
            remote.sample(adapter, self._policy.chat.stop_tokens, asked)
            return asked

        @contextmanager
        def serving() -> Iterator[Sample]:
            with remote.serving(adapter):
                yield sample

        return serving()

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
        # In parts, so that each part's episodes fit one tree.
        size = _VALIDATED_TOGETHER if any(it.task.recorded for it in items) else len(items) + 1
        attempts = [
            own
            for start in range(0, len(items), size)
            for own in self._attempts(items[start : start + size], None, 0)[0]
        ]
        groups = self._scored(attempts)
        # Or a checkpoint that leaves the recordings would be judged on its few survivors.
        rewards = [0.0 for group in groups for it in group.dropped if it.unrecorded]
        for member in (it for group in groups for it in group.members):
            cut_off = self._config.demote_cut_off and not member.rollout.finished
            if (reward := member.grade.reward) is not None:
                rewards.append(min(0.0, reward) if cut_off or member.grade.vetoed else reward)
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
                for turn in group.turns_of(group.members[drawn]):
                    examples.append(Example(turn.prompt, turn.rollout.tokens))
                    logprobs += turn.rollout.logprobs
        return examples, torch.tensor(logprobs, device=self._model.device)

    def _attempts(
        self,
        items: Sequence[Prompted],
        seed: tuple[int, int] | None,
        version: int,
        sample: Sample | None = None,
        reuse: bool = False,
    ) -> tuple[list[Attempts], TreePass | None]:
        """With no seed, one greedy attempt at each."""
        config, chat = self._config, self._policy.chat
        limit, count = config.max_new_tokens or 1, (config.group_size or 1) if seed else 1
        temperature, kept = float(bool(seed)), None
        asked = {
            position: Generation(
                item.tokens,
                limit,
                count,
                temperature,
                rng=np.random.default_rng([*(seed or ()), position]),
                policy_version=version,
            )
            for position, item in enumerate(items)
            if item.task.recorded is None
        }
        plays = {n: item for n, item in enumerate(items) if n not in asked}
        done: Sequence[Generation] = []
        if asked and sample:
            done = sample([*asked.values()])
        elif asked:
            done, kept = self._sample([*asked.values()], reuse and not plays)
        found = {
            n: Attempts(items[n], [Attempt(it, chat.text(it.tokens)) for it in own.rollouts])
            for n, own in zip(asked, done, strict=True)
        }

        def play() -> TreePass | None:
            turns, stops, budget = None, chat.stop_tokens, self.budget
            if sample is None and self.ranks.size == 1:
                keep = budget.reused_nodes if reuse and not asked else 0
                turns = TurnSampler(self._model, stops, budget.sampling_tokens, keep)
            agent = PolicyAgent(
                chat,
                sample or turns or (lambda it: self._sample(it)[0]),
                limit,
                self._environment.settings.max_tokens,
                self._policy.context_length,
                np.random.default_rng([*(seed or ()), len(items)]),
                temperature,
                version,
            )
            episodes = {n: [Episode(it.task) for _ in range(count)] for n, it in plays.items()}
            self._environment.play(agent, [it for own in episodes.values() for it in own])
            found.update({n: Attempts.of(items[n], own) for n, own in episodes.items()})
            return turns.kept if turns else None

        if plays:
            kept = self.budget.fitting(self._model, play)
        return [found[position] for position in range(len(items))], kept

    def _sample(
        self, asked: list[Generation], reuse: bool = False
    ) -> tuple[list[Generation], TreePass | None]:
        def attempt() -> list[tuple[Sequence[Generation], TreePass | None]]:
            keep = self.budget.reused_nodes if reuse and self.ranks.size == 1 else 0
            stops = self._policy.chat.stop_tokens
            work = partial(_sample_share, stops, self.budget.sampling_tokens, keep)
            # Copies, so that a second try starts as the first did.
            fresh = [replace(it, rng=copy.deepcopy(it.rng), rollouts=[]) for it in asked]
            return self.ranks.share(work, fresh)

        shares = self.budget.fitting(self._model, attempt)
        return [generation for share, _ in shares for generation in share], shares[0][1]

    def _scored(self, attempts: Sequence[Attempts]) -> list[Group]:
        return self.with_advantages(graded(self._grader, attempts))

    def with_advantages(self, groups: list[Group]) -> list[Group]:
        check_scoring(groups)
        for group in groups:
            grpo.set_advantages(group, self._config)
        return groups


def _sample_share(
    stops: frozenset[int], tokens: int, keep: int, model: Any, generations: Sequence[Generation]
) -> tuple[Sequence[Generation], TreePass | None]:
    return generations, sample(model, stops, generations, tokens, keep)
