"""Samples and reads replies to a recorded prompt, under that prompt's request settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learning.models.chat import ChatRenderer
from learning.sampling.constraints import Unenforceable
from learning.sampling.generation import Generation
from learning.sampling.stop_strings import StopStrings
from learning.sampling.structured_outputs import constraint_for
from learning.types import Prompt, Reply, RequestSettings, Rollout


def generation_for(
    chat: ChatRenderer,
    prompt: tuple[int, ...],
    settings: RequestSettings,
    *,
    max_tokens: int,
    count: int = 1,
    rng: np.random.Generator,
    policy_version: int = 0,
    tools: Sequence[Any] = (),
) -> Generation:
    """Return a generation that obeys all of a request's settings but its `max_tokens`."""
    generation = Generation(
        prompt,
        max_tokens,
        count,
        temperature=1.0 if settings.temperature is None else settings.temperature,
        top_p=settings.top_p or 1.0,
        top_k=settings.top_k or 0,
        min_p=settings.min_p or 0.0,
        presence_penalty=settings.presence_penalty or 0.0,
        frequency_penalty=settings.frequency_penalty or 0.0,
        repetition_penalty=settings.repetition_penalty or 1.0,
        stop=StopStrings.of(chat, settings.stop or ()),
        rng=rng,
        policy_version=policy_version,
    )
    try:
        generation.constraint = constraint_for(chat, prompt, settings, tools)
    except Unenforceable as error:
        generation.unenforced = str(error)
    return generation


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
