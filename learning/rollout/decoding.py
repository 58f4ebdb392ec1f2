"""Samples and reads replies to a recorded prompt, under that prompt's request settings."""

from dataclasses import dataclass

import numpy as np

from learning.models.chat import ChatRenderer
from learning.rollout.generation import Generation, generation_for
from learning.types import Prompt, Reply, Rollout


@dataclass(frozen=True)
class Decoding:
    chat: ChatRenderer
    max_new_tokens: int
    """A request's own max_tokens applies where it is lower."""
    context_length: int
    on_policy: bool
    """True for rollouts, at temperature 1. False for validation, which decodes as the gate does."""
    policy_version: int = 0

    def room(self, prompt: Prompt, tokens: tuple[int, ...]) -> int:
        """Return the most tokens that a reply may have."""
        asked = prompt.settings.max_tokens or self.max_new_tokens
        return min(asked, self.max_new_tokens, self.context_length - len(tokens))

    def generation(
        self,
        prompt: Prompt,
        tokens: tuple[int, ...],
        *,
        count: int,
        rng: np.random.Generator,
        max_tokens: int | None = None,
    ) -> Generation:
        settings = prompt.settings
        return generation_for(
            self.chat,
            tokens,
            settings.for_rollouts() if self.on_policy else settings.for_evaluation(),
            max_tokens=max_tokens or max(self.room(prompt, tokens), 1),
            count=count,
            rng=rng,
            policy_version=self.policy_version,
            tools=prompt.tools,
        )

    def reply(self, prompt: Prompt, generation: Generation, rollout: Rollout) -> Reply:
        return self.chat.parse(generation.prompt, rollout.tokens, prompt.tools, prompt.settings)
