"""Samples and reads replies to a recorded prompt, under that prompt's request settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from learning.models.chat import ChatRenderer
from learning.sampling.constraints import UnenforceableError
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
        prompt=prompt,
        max_tokens=max_tokens,
        count=count,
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
    except UnenforceableError as error:
        generation.unenforced = str(error)
    return generation


@dataclass(frozen=True)
class Decoding:
    """Turns a run's prompts into generations, and their rollouts into replies."""

    chat: ChatRenderer
    max_new_tokens: int
    """A request's own max_tokens applies where it is lower."""
    context_length: int
    on_policy: bool
    """True for rollouts, at temperature 1. False for validation, which decodes as the gate does."""
    policy_version: int = 0

    def max_reply_tokens(self, prompt: Prompt, tokens: tuple[int, ...]) -> int:
        """Return the most tokens that a reply may have."""
        requested = prompt.settings.max_tokens or self.max_new_tokens
        context_left = self.context_length - len(tokens)
        return min(requested, self.max_new_tokens, context_left)

    def generation(
        self,
        prompt: Prompt,
        tokens: tuple[int, ...],
        *,
        count: int,
        rng: np.random.Generator,
        max_tokens: int | None = None,
    ) -> Generation:
        """Return a generation of `count` replies to a prompt, which is rendered as `tokens`."""
        if self.on_policy:
            settings = prompt.settings.for_rollouts()
        else:
            settings = prompt.settings.for_evaluation()
        if not max_tokens:
            max_tokens = max(self.max_reply_tokens(prompt, tokens), 1)

        return generation_for(
            self.chat,
            tokens,
            settings,
            max_tokens=max_tokens,
            count=count,
            rng=rng,
            policy_version=self.policy_version,
            tools=prompt.tools,
        )

    def reply(self, prompt: Prompt, generation: Generation, rollout: Rollout) -> Reply:
        """Parse a rollout as a server would parse the reply to this prompt."""
        return self.chat.parse(generation.prompt, rollout.tokens, prompt.tools, prompt.settings)
