"""The policy's attempts at tasks: sampled replies, and played episodes."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from learning.environment.episode import Episode, Turn
from learning.environment.world import Environment
from learning.models.policy import Policy
from learning.rollout.decoding import Decoding
from learning.rollout.generation import Generation
from learning.rollout.policy_agent import PolicyAgent, Sample
from learning.rollout.remote import RemoteSampler
from learning.rollout.sampler import TurnSampler, sample
from learning.rollout.tree_pass import TreePass
from learning.training.budget import Budget
from learning.training.config import TrainingConfig
from learning.training.groups import Prompted
from learning.training.ranks import Ranks
from learning.training.scoring import Attempt, Attempts


class Attempter:
    def __init__(
        self,
        policy: Policy,
        config: TrainingConfig,
        remote: RemoteSampler | None,
        environment: Environment,
    ) -> None:
        self._policy, self._model, self._config = policy, policy.model, config
        self._remote, self._environment = remote, environment
        self.ranks, self.budget = Ranks(policy.model), Budget.of(config, policy.model)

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

    def attempts(
        self,
        items: Sequence[Prompted],
        seed: tuple[int, int] | None,
        version: int,
        sample: Sample | None = None,
        reuse: bool = False,
    ) -> tuple[list[Attempts], TreePass | None]:
        """With no seed, make one attempt at each, decoded as the gate would decode it."""
        config = self._config
        chat = self._policy.chat
        count = (config.group_size or 1) if seed else 1
        decoding = Decoding(
            chat, config.max_new_tokens or 1, self._policy.context_length, bool(seed), version
        )
        kept = None
        asked = {
            position: decoding.generation(
                item.task.prompt,
                item.tokens,
                count=count,
                rng=np.random.default_rng([*(seed or ()), position]),
            )
            for position, item in enumerate(items)
            if not item.task.episode
        }
        plays = {n: item for n, item in enumerate(items) if n not in asked}
        done: Sequence[Generation] = []
        if asked and sample:
            done = sample([*asked.values()])
        elif asked:
            done, kept = self._sample([*asked.values()], reuse and not plays)
        found = {
            position: _replies(decoding, items[position], generation)
            for position, generation in zip(asked, done, strict=True)
        }

        def play() -> TreePass | None:
            turns, stops, budget = None, chat.stop_tokens, self.budget
            if sample is None and self.ranks.size == 1:
                keep = budget.reused_nodes if reuse and not asked else 0
                turns = TurnSampler(self._model, stops, budget.sampling_tokens, keep)
            agent = PolicyAgent(
                decoding,
                sample or turns or (lambda asked: self._sample(asked)[0]),
                self._environment.settings.max_tokens,
                np.random.default_rng([*(seed or ()), len(items)]),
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
            tokens = self.budget.sampling_tokens_for([generation.prompt for generation in asked])
            work = partial(_sample_share, stops, tokens, keep)
            # Copies, so that a second try starts as the first did.
            fresh = [replace(it, rng=copy.deepcopy(it.rng), rollouts=[]) for it in asked]
            return self.ranks.share(work, fresh)

        shares = self.budget.fitting(self._model, attempt)
        return [generation for share, _ in shares for generation in share], shares[0][1]


def _replies(decoding: Decoding, item: Prompted, generation: Generation) -> Attempts:
    attempts = [
        Attempt(
            rollout,
            decoding.reply(item.task.prompt, generation, rollout),
            turns=(Turn(generation.prompt, rollout, generation.constraint),),
        )
        for rollout in generation.rollouts
    ]
    return Attempts(item, attempts)


def _sample_share(
    stops: frozenset[int], tokens: int, keep: int, model: Any, generations: Sequence[Generation]
) -> tuple[Sequence[Generation], TreePass | None]:
    return generations, sample(model, stops, generations, tokens, keep)
