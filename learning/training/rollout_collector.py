"""Collects the policy's attempts at tasks, as sampled replies and played episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from learning.environments.environment import Environment
from learning.environments.episode import Episode, Turn
from learning.models import lora
from learning.models.policy import Policy
from learning.rewards.grader import Grader
from learning.sampling.decoding import Decoding
from learning.sampling.generation import Generation
from learning.sampling.policy_agent import PolicyAgent
from learning.sampling.protocol import Sample, Sampler
from learning.training.config import TrainingConfig
from learning.training.groups import Group, TokenisedTask
from learning.training.metrics import check_scoring
from learning.training.scoring import ParsedRollout, UnscoredGroup, graded


@dataclass(frozen=True)
class Batch:
    """One step's scored rollouts."""

    groups: list[Group]
    published: lora.Weights | None = None
    """What a server was given to sample with."""


@dataclass(frozen=True)
class RolloutCollector:
    policy: Policy
    grader: Grader
    config: TrainingConfig
    environment: Environment
    served_context: int | None = None
    """The context of a server that samples, which refuses a request that could outgrow it."""

    @property
    def context_length(self) -> int:
        return min(self.policy.context_length, self.served_context or self.policy.context_length)

    def collect(self, items: Sequence[TokenisedTask], sampler: Sampler, step: int) -> Batch:
        """Sample a group for each task under the present weights, and score it."""
        published = lora.snapshot(self.policy.model) if sampler.is_remote else None
        # Episodes and single replies are sampled in separate trees, of which only one is kept.
        is_one_kind = len({item.task.episode for item in items}) == 1
        with sampler.session(for_gradient=is_one_kind) as sample:
            attempts = self.rollouts(items, sample, step, version=step - 1)
        return self.scored(attempts, published)

    def scored(self, attempts: Sequence[UnscoredGroup], published: lora.Weights | None) -> Batch:
        groups = graded(self.grader, attempts)
        check_scoring(groups)
        return Batch(groups, published)

    def rollouts(
        self, items: Sequence[TokenisedTask], sample: Sample, step: int, version: int
    ) -> list[UnscoredGroup]:
        """Make a group of attempts at each task, at temperature 1."""
        decoding = self._decoding(on_policy=True, version=version)
        seed = (self.config.seed, step)
        return self._attempts(items, sample, decoding, self.config.group_size or 1, seed)

    def as_served(self, items: Sequence[TokenisedTask], sample: Sample) -> list[UnscoredGroup]:
        """Make one attempt at each task, decoded as the gate would decode it."""
        return self._attempts(items, sample, self._decoding(on_policy=False, version=0), 1, ())

    def _decoding(self, *, on_policy: bool, version: int) -> Decoding:
        limit = self.config.max_new_tokens or 1
        return Decoding(self.policy.chat, limit, self.context_length, on_policy, version)

    def _attempts(
        self,
        items: Sequence[TokenisedTask],
        sample: Sample,
        decoding: Decoding,
        count: int,
        seed: tuple[int, ...],
    ) -> list[UnscoredGroup]:
        found: dict[int, UnscoredGroup] = {}
        asked = {
            position: decoding.generation(
                item.task.prompt,
                item.tokens,
                count=count,
                rng=np.random.default_rng([*seed, position]),
            )
            for position, item in enumerate(items)
            if not item.task.episode
        }
        if asked:
            for position, generation in zip(asked, sample([*asked.values()]), strict=True):
                found[position] = _replies(decoding, items[position], generation)

        episodes = {
            position: [Episode(item.task) for _ in range(count)]
            for position, item in enumerate(items)
            if item.task.episode
        }
        if episodes:
            rng = np.random.default_rng([*seed, len(items)])
            agent = PolicyAgent(decoding, sample, self.environment.settings.max_tokens, rng)
            self.environment.play(agent, [one for group in episodes.values() for one in group])
            for position, group in episodes.items():
                found[position] = UnscoredGroup.of(items[position], group)
        return [found[position] for position in range(len(items))]


def _replies(decoding: Decoding, item: TokenisedTask, generation: Generation) -> UnscoredGroup:
    attempts = [
        ParsedRollout(
            rollout,
            decoding.reply(item.task.prompt, generation, rollout),
            turns=(Turn(generation.prompt, rollout, generation.constraint),),
        )
        for rollout in generation.rollouts
    ]
    return UnscoredGroup(item, attempts)
