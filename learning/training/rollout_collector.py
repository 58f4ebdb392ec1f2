"""Samples the policy's rollouts for given tasks, as single replies or as whole episodes."""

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
from learning.training.scoring import (
    ParsedRollout,
    UnscoredGroup,
    raise_if_most_failed,
    score_groups,
)


@dataclass(frozen=True)
class Batch:
    """One step's scored rollouts."""

    groups: list[Group]
    server_weights: lora.Weights | None = None
    """The weights that a server was given to sample with. None if the trainer sampled."""


@dataclass(frozen=True)
class RolloutCollector:
    """Turns tasks into groups of scored rollouts."""

    policy: Policy
    grader: Grader
    config: TrainingConfig
    environment: Environment
    served_context: int | None = None
    """The context of a server that samples, which refuses a request that could outgrow it."""

    @property
    def context_length(self) -> int:
        """Return the model's context length, or the sampling server's if that is shorter."""
        if self.served_context:
            return min(self.policy.context_length, self.served_context)
        return self.policy.context_length

    def collect(self, tasks: Sequence[TokenisedTask], sampler: Sampler, step: int) -> Batch:
        """Sample a group for each task under the present weights, and score it."""
        server_weights = None
        if sampler.is_remote:
            server_weights = lora.snapshot(self.policy.model)

        # Episodes and single replies are sampled in separate prefix trees. Only one tree can be
        # kept for the gradient pass, so a mixed batch keeps none.
        kinds = {tokenised.task.episode for tokenised in tasks}
        with sampler.session(for_gradient=len(kinds) == 1) as sample:
            unscored = self.sample_for_training(tasks, sample, step, version=step - 1)
        return self.score(unscored, server_weights)

    def sample_for_training(
        self, tasks: Sequence[TokenisedTask], sample: Sample, step: int, version: int
    ) -> list[UnscoredGroup]:
        """Sample a group of rollouts for each task, at temperature 1.

        `version` is the number of steps that the sampling weights have taken.
        """
        return self._sample_groups(
            tasks,
            sample,
            decoding=self._decoding(on_policy=True, version=version),
            group_size=self.config.group_size or 1,
            seed=(self.config.seed, step),
        )

    def sample_as_served(
        self, tasks: Sequence[TokenisedTask], sample: Sample
    ) -> list[UnscoredGroup]:
        """Sample one rollout for each task, decoded as the gate would decode it."""
        decoding = self._decoding(on_policy=False, version=0)
        return self._sample_groups(tasks, sample, decoding=decoding, group_size=1, seed=())

    def score(
        self, unscored: Sequence[UnscoredGroup], server_weights: lora.Weights | None = None
    ) -> Batch:
        """Score the groups with the rubric. Raise if that, or the environment, mostly failed."""
        groups = score_groups(self.grader, unscored)
        raise_if_most_failed(groups)
        return Batch(groups, server_weights)

    def _decoding(self, *, on_policy: bool, version: int) -> Decoding:
        """Return the way to decode: at temperature 1 if `on_policy`, and otherwise as served."""
        max_new_tokens = self.config.max_new_tokens or 1
        return Decoding(self.policy.chat, max_new_tokens, self.context_length, on_policy, version)

    def _sample_groups(
        self,
        tasks: Sequence[TokenisedTask],
        sample: Sample,
        *,
        decoding: Decoding,
        group_size: int,
        seed: tuple[int, ...],
    ) -> list[UnscoredGroup]:
        """Sample all the single replies together, and then play all the episodes together."""
        generations: dict[int, Generation] = {}
        episodes: dict[int, list[Episode]] = {}
        for position, tokenised in enumerate(tasks):
            task = tokenised.task
            if task.episode:
                episodes[position] = [Episode(task) for _ in range(group_size)]
            else:
                generations[position] = decoding.generation(
                    task.prompt,
                    tokenised.tokens,
                    count=group_size,
                    rng=np.random.default_rng([*seed, position]),
                )

        groups: dict[int, UnscoredGroup] = {}
        if generations:
            sampled = sample(list(generations.values()))
            for position, generation in zip(generations, sampled, strict=True):
                groups[position] = _parse_replies(decoding, tasks[position], generation)

        if episodes:
            rng = np.random.default_rng([*seed, len(tasks)])
            agent = PolicyAgent(decoding, sample, self.environment.settings.max_tokens, rng)
            all_episodes = [episode for group in episodes.values() for episode in group]
            self.environment.run_episodes(agent, all_episodes)
            for position, group in episodes.items():
                groups[position] = UnscoredGroup.of_episodes(tasks[position], group)

        return [groups[position] for position in range(len(tasks))]


def _parse_replies(
    decoding: Decoding, tokenised: TokenisedTask, generation: Generation
) -> UnscoredGroup:
    rollouts = []
    for rollout in generation.rollouts:
        reply = decoding.reply(tokenised.task.prompt, generation, rollout)
        turn = Turn(generation.prompt, rollout, generation.constraint)
        rollouts.append(ParsedRollout(rollout, reply, turns=(turn,)))
    return UnscoredGroup(tokenised, rollouts)
