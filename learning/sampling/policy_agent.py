"""The policy as an agent, sampled by token ids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from learning.environments.episode import EnvironmentFailure, Episode, Turn, gist
from learning.errors import UserError
from learning.sampling.decoding import Decoding
from learning.sampling.generation import Generation
from learning.sampling.protocol import Sample


@dataclass
class PolicyAgent:
    """Each turn's prompt is rendered as a server would render it.

    Where that extends the tokens of the turn before, the prefix tree joins the two. Where the
    template rewrites history, they are branches. Either way a loss sees only sampled tokens.
    """

    decoding: Decoding
    sample: Sample
    episode_tokens: int
    rng: np.random.Generator

    def __call__(self, episodes: Sequence[Episode]) -> None:
        alike = defaultdict[object, list[Episode]](list)
        for episode in episodes:
            alike[episode.task.id, episode.tokens, gist(episode.added)].append(episode)
        asked = {it: same for same in alike.values() if (it := self._generation(same))}
        sampled = self.sample([*asked], continued=True)
        for same, done in zip(asked.values(), sampled, strict=True):
            waiting = iter(same)
            prompt = same[0].prompt
            for rollout in done.rollouts:
                reply = self.decoding.reply(prompt, done, rollout)
                turn = Turn(done.prompt, replace(rollout, count=1), done.constraint)
                for _, episode in zip(range(rollout.count), waiting, strict=False):
                    episode.say(reply)
                    episode.turns.append(turn)
                    episode.tokens += len(rollout.tokens)
                    if not rollout.finished:
                        episode.ending = "limit"

    def _generation(self, same: list[Episode]) -> Generation | None:
        first = same[0]
        asked = first.prompt
        try:
            prompt = self.decoding.chat.prompt(first.messages, asked.tools, asked.settings)
        except UserError as error:
            for episode in same:
                episode.failure = EnvironmentFailure(str(error))
            return None
        room = min(self.decoding.room(asked, prompt), self.episode_tokens - first.tokens)
        if room < 1:
            for episode in same:
                episode.ending = "limit"
            return None
        [rng] = self.rng.spawn(1)
        return self.decoding.generation(asked, prompt, count=len(same), rng=rng, max_tokens=room)
