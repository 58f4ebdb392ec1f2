"""Makes vLLM write a known reply, token by token, to see how its parsers read it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from learning.clients.inference import InferenceClient, InferenceError, reply_text
from learning.clients.vllm.parsers import Parsers
from learning.models.call_syntax import SAMPLE_CALL
from learning.models.chat import ChatRenderer, TemplateRefusal
from learning.models.template import QUESTION
from learning.preflight.findings import Level, PreflightFinding
from learning.preflight.prompts import chat_request
from learning.types import Prompt, Reply, RequestSettings

_TOOL = {
    "type": "function",
    "function": {
        "name": SAMPLE_CALL.name,
        "description": "Sews.",
        "parameters": {
            "type": "object",
            "properties": {name: {"type": "string"} for name in SAMPLE_CALL.arguments},
        },
    },
}
_REPLY_WITH_CALL = Reply(calls=(SAMPLE_CALL,))
_REPLY_WITH_REASONING = Reply("Done.", reasoning="Let me see.")
_SHORT_REPLY = Reply("No")


async def check_tool_parser(
    client: InferenceClient, model: str, chat: ChatRenderer, parsers: Parsers
) -> PreflightFinding:
    """Check that the server reads a tool call in the form in which the trainer writes it."""
    flags = " ".join(parsers.tool_flags) or "--enable-auto-tool-choice and a --tool-call-parser"
    remedy = f"Restart vLLM with {flags}."
    prompt = Prompt.of([QUESTION], [_TOOL], _settings(chat, thinking=False))
    try:
        parsed = await _round_trip(client, model, chat, prompt, _REPLY_WITH_CALL)
    except InferenceError as error:
        if not _lacks_tool_parser(error):
            raise
        return PreflightFinding(Level.FAULT, "It refuses every request that has tools.", remedy)

    if parsed is None:
        return PreflightFinding(Level.WARNING, "Its tool parser could not be checked.")
    if not _is_read_as(parsed, _REPLY_WITH_CALL):
        text = "Its tool parser does not read this model's calls."
        return PreflightFinding(Level.FAULT, text, remedy)
    return PreflightFinding(Level.PASSED, "It reads tool calls.")


async def check_reasoning_parser(
    client: InferenceClient, model: str, chat: ChatRenderer, parsers: Parsers, failure_level: Level
) -> PreflightFinding:
    """Check that the server keeps a reply's reasoning out of its content."""
    prompt = Prompt.of([QUESTION], [], _settings(chat, thinking=True))
    parsed = await _round_trip(client, model, chat, prompt, _REPLY_WITH_REASONING)

    if parsed is None:
        return PreflightFinding(Level.WARNING, "Its reasoning parser could not be checked.")
    if not _is_read_as(parsed, _REPLY_WITH_REASONING):
        flags = " ".join(parsers.reasoning_flags) or "the model's --reasoning-parser"
        text = "With thinking on, it does not part the reasoning from the answer."
        return PreflightFinding(failure_level, text, f"Restart vLLM with {flags}.")
    return PreflightFinding(Level.PASSED, "It parts the reasoning from the answer.")


def _settings(chat: ChatRenderer, *, thinking: bool) -> RequestSettings:
    """Return settings that turn thinking on or off, if the model has such a switch."""
    return RequestSettings().with_thinking(thinking if chat.can_think else None)


def _lacks_tool_parser(error: InferenceError) -> bool:
    return "tool-call-parser" in str(error)


async def _round_trip(
    client: InferenceClient, model: str, chat: ChatRenderer, prompt: Prompt, reply: Reply
) -> Reply | None:
    """Return what the server makes of `reply`, or None if it cannot be made to write it."""
    try:
        _, tokens = chat.example(prompt.messages, prompt.tools, reply, prompt.settings)
        request = chat_request(chat, model, prompt)
        request.update(temperature=0, max_tokens=len(tokens) + 1)
        parsed = await _force(client, request, tokens)
        if parsed is None or _is_read_as(parsed, reply):
            return parsed

        # A server that ignores grammars may write as many tokens by chance. At temperature 0 it
        # writes them again when it is asked for fewer, so that tells it from a faulty parser.
        _, fewer_tokens = chat.example(prompt.messages, prompt.tools, _SHORT_REPLY, prompt.settings)
        follows_grammars = await _force(client, request, fewer_tokens) is not None
        return parsed if follows_grammars else None
    except TemplateRefusal:
        return None
    except InferenceError as error:
        if _lacks_tool_parser(error) or error.status not in (400, 500):
            raise
        return None


def _is_read_as(parsed: Reply, written: Reply) -> bool:
    """Say whether the server has read the reply's calls or, if it has none, its content."""
    if written.calls:
        return parsed.calls == written.calls
    return parsed.content.strip() == written.content


async def _force(
    client: InferenceClient, request: dict[str, Any], tokens: Sequence[int]
) -> Reply | None:
    """Ask for exactly these tokens. Return the reply, or None if it has another length."""
    # The grammar allows only a stop token at its end. Text could not name a special token.
    sequence = " ".join(f"Token({token})" for token in tokens[:-1])
    forcing = {
        "structured_outputs": {"grammar": f"root ::= {sequence}"},
        # Without this, the grammar would hold only after the reasoning. With it, vLLM withholds
        # the reply's token ids, so only their number can be compared.
        "include_reasoning": False,
    }
    completion = await client.chat(request | forcing)

    usage = completion.get("usage") or {}
    if usage.get("completion_tokens") != len(tokens):
        return None
    message = completion["choices"][0]["message"]
    # `Reply.of` takes a think block out of the content, which a caller's app would not.
    return replace(Reply.of(message), content=reply_text(completion))
