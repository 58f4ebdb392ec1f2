"""The policy as an agent, sampled by token ids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from learning.environments.episode import EnvironmentFailure, Episode, Turn, content_key
from learning.errors import UserError
from learning.sampling.decoding import Decoding
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample


@dataclass
class PolicyAgent:
    """Samples the next turn of each episode, from a prompt rendered as a server would render it.

    Where that extends the tokens of the turn before, the prefix tree joins the two. Where the
    template rewrites history, they are branches. Either way a loss sees only sampled tokens.
    """

    decoding: Decoding
    sample: Sample
    episode_tokens: int
    """The most tokens that the policy may sample in one episode."""
    rng: np.random.Generator

    def __call__(self, episodes: Sequence[Episode]) -> None:
        # Episodes that are equal so far are sampled as one group.
        groups = defaultdict[object, list[Episode]](list)
        for episode in episodes:
            groups[episode.task.id, episode.tokens, content_key(episode.added)].append(episode)

        generations = []
        sampled_groups = []
        for group in groups.values():
            generation = self._next_generation(group)
            if generation is not None:
                generations.append(generation)
                sampled_groups.append(group)

        results = self.sample(generations, continued=True)
        for group, generation in zip(sampled_groups, results, strict=True):
            self._add_turns(group, generation)

    def _next_generation(self, group: list[Episode]) -> Generation | None:
        """Return the generation of the group's next turn. If it can have none, end its episodes."""
        first = group[0]
        prompt = first.prompt
        try:
            tokens = self.decoding.chat.prompt(first.messages, prompt.tools, prompt.settings)
        except UserError as error:
            for episode in group:
                episode.failure = EnvironmentFailure(str(error))
            return None

        tokens_left = self.episode_tokens - first.tokens
        max_tokens = min(self.decoding.max_reply_tokens(prompt, tokens), tokens_left)
        if max_tokens < 1:
            for episode in group:
                episode.ending = "limit"
            return None

        [rng] = self.rng.spawn(1)
        return self.decoding.generation(
            prompt, tokens, count=len(group), rng=rng, max_tokens=max_tokens
        )

    def _add_turns(self, group: list[Episode], generation: Generation) -> None:
        """Give each rollout to as many of the group's episodes as it has samples."""
        prompt = group[0].prompt
        waiting = iter(group)
        for rollout in generation.rollouts:
            reply = self.decoding.reply(prompt, generation, rollout)
            turn = Turn(generation.prompt, replace(rollout, count=1), generation.constraint)
            for episode in islice(waiting, rollout.count):
                episode.add_reply(reply)
                episode.turns.append(turn)
                episode.tokens += len(rollout.tokens)
                if not rollout.finished:
                    episode.ending = "limit"
