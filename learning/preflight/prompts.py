"""Sends one real request, and compares the server's prompt with the trainer's."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from learning.clients.inference import InferenceClient, InferenceError, ServedModel
from learning.environments import served_agent
from learning.models.chat import ChatRenderer
from learning.preflight.findings import Level, PreflightFinding
from learning.types import Prompt

_TOKENS_SHOWN = 6


def chat_request(chat: ChatRenderer, model: str, prompt: Prompt) -> dict[str, Any]:
    """Typed control tokens are split as the trainer splits them, which it does on purpose."""
    as_the_gate_asks = served_agent.chat_request(
        prompt, prompt.messages, lambda asked: asked.settings.as_request()
    )
    return dict(chat.template.defused(as_the_gate_asks), model=model)


async def check_prompt(
    client: InferenceClient,
    served: ServedModel,
    chat: ChatRenderer,
    prompt: Prompt,
    tool_template: str,
) -> PreflightFinding:
    """`tool_template` is where the server sees our chat template, for a model that needs it."""
    request = chat_request(chat, served.name, prompt) | {"max_tokens": 1, "return_token_ids": True}
    try:
        completion = await client.chat(request)
    except InferenceError as error:
        if not error.blames_the_request:
            raise
        level = Level.FAULT if served.on_vllm else Level.WARNING
        return PreflightFinding(level, f"It refuses one of the project's requests. {error}")

    ours = chat.prompt(prompt.messages, prompt.tools, prompt.settings)
    if theirs := completion.get("prompt_token_ids"):
        if tuple(theirs) == ours:
            return PreflightFinding(
                Level.PASSED, f"A request's {len(ours):,} prompt ids are the trainer's."
            )
        text = _first_difference(chat, ours, theirs)
    else:
        count = (completion.get("usage") or {}).get("prompt_tokens")
        if count == len(ours):
            return PreflightFinding(
                Level.PASSED, f"A request's prompt has the trainer's {count:,} tokens."
            )
        text = f"It makes {count} tokens of a request, and the trainer {len(ours):,}."

    if chat.template.is_harmony:
        cause = "vLLM writes gpt-oss's prompts with the Harmony library, and no flag changes that."
        return PreflightFinding(Level.WARNING, f"{text} {cause}")
    remedy = (
        "Serve the same revision with its own chat template: no --chat-template or "
        "--default-chat-template-kwargs, and for Mistral --tokenizer-mode hf."
    )
    if tool_template and prompt.tools:
        remedy = f"Restart vLLM with --chat-template {tool_template}."
    return PreflightFinding(Level.FAULT, text, remedy)


def _first_difference(chat: ChatRenderer, ours: Sequence[int], theirs: Sequence[int]) -> str:
    pairs = enumerate(zip_longest(ours, theirs))
    start = next(position for position, (our, their) in pairs if our != their)
    shown = slice(start, start + _TOKENS_SHOWN)
    return (
        f"Its prompt differs from the trainer's at token {start:,} of {len(ours):,}: it has "
        f"{chat.codec.decode(theirs[shown])!r} for {chat.codec.decode(ours[shown])!r}."
    )
