"""Sends a real request, and compares the server's prompt with the trainer's."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from learning.clients.inference import InferenceClient, InferenceError, ServedModel
from learning.environments import served_agent
from learning.models.chat import ChatRenderer
from learning.preflight.findings import Level, PreflightFinding
from learning.types import Prompt

_TOKENS_SHOWN = 6
_REFUSAL_REMEDY = "Check the tools and the response_format that your app sends."
_TEMPLATE_REMEDY = (
    "Serve the same revision with its own chat template: no --chat-template or "
    "--default-chat-template-kwargs, and for Mistral --tokenizer-mode hf."
)


def chat_request(chat: ChatRenderer, model: str, prompt: Prompt) -> dict[str, Any]:
    """Return the request that the gate would send for a prompt.

    The trainer splits any control token that a user has typed, so they are split here too.
    """
    request = served_agent.chat_request(
        prompt, prompt.messages, lambda turn: turn.settings.as_request()
    )
    return dict(chat.template.escape_control_tokens(request), model=model)


async def check_prompts(
    client: InferenceClient,
    served: ServedModel,
    chat: ChatRenderer,
    prompts: Sequence[Prompt],
    tool_template: str,
) -> list[PreflightFinding]:
    """Send the prompts in turn, and check the token ids of the first that the server accepts.

    A refusal is a warning, unless vLLM refuses them all. `tool_template` is where the server
    sees our chat template, for a model that needs it.
    """
    findings = []
    for prompt in prompts:
        request = chat_request(chat, served.name, prompt)
        request.update(max_tokens=1, return_token_ids=True)
        try:
            completion = await client.chat(request)
        except InferenceError as error:
            if not error.blames_the_request:
                raise
            findings.append(_refusal(error))
        else:
            findings.append(_compare_prompts(chat, prompt, completion, tool_template))
            return findings

    # Requests that share a cause are refused in the same words.
    findings = list(dict.fromkeys(findings))
    if served.on_vllm:
        return [replace(finding, level=Level.FAULT) for finding in findings]
    return findings


def _refusal(error: InferenceError) -> PreflightFinding:
    text = f"It refuses one of the project's requests. {error}"
    return PreflightFinding(Level.WARNING, text, _REFUSAL_REMEDY)


def _compare_prompts(
    chat: ChatRenderer, prompt: Prompt, completion: dict[str, Any], tool_template: str
) -> PreflightFinding:
    """Compare the prompt's token ids or, if the server gives none, only their number."""
    trainer_ids = chat.prompt(prompt.messages, prompt.tools, prompt.settings)
    length = len(trainer_ids)

    if server_ids := completion.get("prompt_token_ids"):
        if tuple(server_ids) == trainer_ids:
            text = f"A request's {length:,} prompt ids are the trainer's."
            return PreflightFinding(Level.PASSED, text)
        difference = _describe_first_difference(chat, trainer_ids, server_ids)
    else:
        usage = completion.get("usage") or {}
        server_length = usage.get("prompt_tokens")
        if server_length == length:
            text = f"A request's prompt has the trainer's {length:,} tokens."
            return PreflightFinding(Level.PASSED, text)
        difference = f"It makes {server_length} tokens of a request, and the trainer {length:,}."

    if chat.template.is_harmony:
        cause = "vLLM writes gpt-oss's prompts with the Harmony library, and no flag changes that."
        return PreflightFinding(Level.WARNING, f"{difference} {cause}")

    remedy = _TEMPLATE_REMEDY
    if tool_template and prompt.tools:
        remedy = f"Restart vLLM with --chat-template {tool_template}."
    return PreflightFinding(Level.FAULT, difference, remedy)


def _describe_first_difference(
    chat: ChatRenderer, trainer_ids: Sequence[int], server_ids: Sequence[int]
) -> str:
    pairs = enumerate(zip_longest(trainer_ids, server_ids))
    start = next(position for position, (ours, theirs) in pairs if ours != theirs)
    end = start + _TOKENS_SHOWN
    server_text = chat.codec.decode(server_ids[start:end])
    trainer_text = chat.codec.decode(trainer_ids[start:end])
    return (
        f"Its prompt differs from the trainer's at token {start:,} of {len(trainer_ids):,}: "
        f"it has {server_text!r} for {trainer_text!r}."
    )
