"""Makes vLLM write a known reply, token by token, to see how its parsers read it."""

from contextlib import suppress
from dataclasses import replace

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
_THOUGHTFUL = Reply("Done.", reasoning="Let me see.")


async def check_tool_parser(
    client: InferenceClient, model: str, chat: ChatRenderer, parsers: Parsers
) -> PreflightFinding:
    flags = " ".join(parsers.tool_flags) or "--enable-auto-tool-choice and a --tool-call-parser"
    remedy = f"Restart vLLM with {flags}."
    settings = RequestSettings().with_thinking(False if chat.can_think else None)
    calling = Reply(calls=(SAMPLE_CALL,))
    try:
        read = await _read_back(
            client, model, chat, Prompt.of([QUESTION], [_TOOL], settings), calling
        )
    except InferenceError as error:
        if "tool-call-parser" not in str(error):
            raise
        return PreflightFinding(Level.FAULT, "It refuses every request that has tools.", remedy)
    if read is None:
        return PreflightFinding(Level.WARNING, "Its tool parser could not be checked.")
    if read.calls != calling.calls:
        return PreflightFinding(
            Level.FAULT, "Its tool parser does not read this model's calls.", remedy
        )
    return PreflightFinding(Level.PASSED, "It reads tool calls.")


async def check_reasoning_parser(
    client: InferenceClient, model: str, chat: ChatRenderer, parsers: Parsers, level: Level
) -> PreflightFinding:
    """`level` is that of a failure."""
    settings = RequestSettings().with_thinking(True if chat.can_think else None)
    read = await _read_back(client, model, chat, Prompt.of([QUESTION], [], settings), _THOUGHTFUL)
    if read is None:
        return PreflightFinding(Level.WARNING, "Its reasoning parser could not be checked.")
    if read.content.strip() != _THOUGHTFUL.content:
        flags = " ".join(parsers.reasoning_flags) or "the model's --reasoning-parser"
        text = "With thinking on, it does not part the reasoning from the answer."
        return PreflightFinding(level, text, f"Restart vLLM with {flags}.")
    return PreflightFinding(Level.PASSED, "It parts the reasoning from the answer.")


async def _read_back(
    client: InferenceClient, model: str, chat: ChatRenderer, prompt: Prompt, reply: Reply
) -> Reply | None:
    """Return what the server makes of `reply`, or None if it cannot be made to write it."""
    with suppress(TemplateRefusal):
        tokens = chat.example(prompt.messages, prompt.tools, reply, prompt.settings)[1]
        # The grammar allows only a stop token at its end. Text could not name a special token.
        grammar = "root ::= " + " ".join(f"Token({token})" for token in tokens[:-1])
        request = chat_request(chat, model, prompt) | {
            "structured_outputs": {"grammar": grammar},
            "max_tokens": len(tokens) + 1,
            # Or the grammar would hold only after the reasoning.
            "include_reasoning": False,
        }
        try:
            completion = await client.chat(request)
        except InferenceError as error:
            if "tool-call-parser" in str(error) or error.status not in (400, 500):
                raise
            return None
        if (completion.get("usage") or {}).get("completion_tokens") == len(tokens):
            message = completion["choices"][0]["message"]
            # `Reply.of` takes a think block out of the content, which a caller's app would not.
            return replace(Reply.of(message), content=reply_text(completion))
    return None
