"""The policy as an agent, sampled by token ids."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from learning.environment.episode import Episode, Failure, Turn, gist
from learning.errors import UserError
from learning.models.chat import ChatRenderer
from learning.rollout.generation import Generation

Sample = Callable[[list[Generation]], Sequence[Generation]]


@dataclass
class PolicyAgent:
    """Each turn's prompt is rendered as a server would render it.

    Where that extends the tokens of the turn before, the prefix tree joins the two. Where the
    template rewrites history, they are branches. Either way a loss sees only sampled tokens.
    """

    chat: ChatRenderer
    sample: Sample
    turn_tokens: int
    episode_tokens: int
    context: int
    rng: np.random.Generator
    temperature: float = 1
    version: int = 0

    def __call__(self, episodes: Sequence[Episode]) -> None:
        alike = defaultdict[object, list[Episode]](list)
        for episode in episodes:
            alike[episode.task.id, episode.tokens, gist(episode.added)].append(episode)
        asked = {it: same for same in alike.values() if (it := self._generation(same))}
        for same, done in zip(asked.values(), self.sample([*asked]), strict=True):
            waiting = iter(same)
            for rollout in done.rollouts:
                reply = self.chat.parse(done.prompt, rollout.tokens, same[0].task.prompt.tools)
                turn = Turn(done.prompt, replace(rollout, count=1))
                for _, episode in zip(range(rollout.count), waiting, strict=False):
                    episode.say(reply.content, reply.calls, reply.malformed)
                    episode.turns.append(turn)
                    episode.tokens += len(rollout.tokens)
                    if not rollout.finished:
                        episode.ending = "limit"

    def _generation(self, same: list[Episode]) -> Generation | None:
        first = same[0]
        try:
            prompt = self.chat.prompt(first.messages, first.task.prompt.tools)
        except UserError as error:
            for episode in same:
                episode.failure = Failure(str(error))
            return None
        room = min(self.turn_tokens, self.episode_tokens - first.tokens, self.context - len(prompt))
        if room < 1:
            for episode in same:
                episode.ending = "limit"
            return None
        [rng] = self.rng.spawn(1)
        return Generation(
            prompt, room, len(same), self.temperature, rng=rng, policy_version=self.version
        )
