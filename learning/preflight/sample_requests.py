"""Chooses the requests that the preflight sends to a server."""

from collections.abc import Callable, Sequence

from learning.models.template import SAMPLE_TOOL
from learning.types import Prompt

NEUTRAL_PROMPT = Prompt.of([{"role": "user", "content": "Tell me about your day."}])
"""A request that any chat model takes."""
NEUTRAL_PROMPT_WITH_A_TOOL = Prompt.of(NEUTRAL_PROMPT.messages, [SAMPLE_TOOL])

_MAX_REQUESTS = 3


def choose_requests(
    prompts: Sequence[Prompt], is_usable: Callable[[Prompt], bool] = lambda prompt: True
) -> list[Prompt]:
    """Return up to three different prompts, preferring those that come first in `prompts`.

    A server that refuses a schema refuses every request that has it. So prompts that differ in
    their tools or settings are chosen before those that differ only in their messages.
    """
    chosen: list[Prompt] = []
    for are_alike in (_have_same_options, _are_same_request):
        for prompt in prompts:
            if len(chosen) == _MAX_REQUESTS:
                break
            if any(are_alike(prompt, other) for other in chosen):
                continue
            if is_usable(prompt):
                chosen.append(prompt)

    # A request with tools exercises more of the chat template, so those are tried first.
    return sorted(chosen, key=lambda prompt: not prompt.tools)


def _have_same_options(first: Prompt, second: Prompt) -> bool:
    return first.tools == second.tools and first.settings == second.settings


def _are_same_request(first: Prompt, second: Prompt) -> bool:
    return _have_same_options(first, second) and first.messages == second.messages
