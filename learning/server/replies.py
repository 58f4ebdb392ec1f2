"""The built-in server's chat replies, whole or streamed."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from learning.clients.openai_errors import error_body
from learning.clients.server_sent_events import DONE_EVENT, encode_event
from learning.models.chat import ChatRenderer
from learning.sampling.generation import Generation
from learning.server.engine import Engine
from learning.server.schemas import ChatRequest
from learning.types import Reply, Rollout

# Mistral's templates take no id of another length.
_CALL_ID_LENGTH = 9


def completion_header(request: ChatRequest) -> dict[str, Any]:
    """Return the fields that a completion begins with, as does each chunk of a stream."""
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion.chunk" if request.stream else "chat.completion",
        "created": int(time.time()),
        "model": request.model,
    }


def usage(generation: Generation, rollouts: list[Rollout]) -> dict[str, int]:
    """Count the tokens of the prompt and of all replies."""
    prompt = len(generation.prompt)
    completion = sum(len(rollout.tokens) for rollout in rollouts)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }


def build_choice(
    index: int, reply: Reply, rollout: Rollout, request: ChatRequest
) -> dict[str, Any]:
    """Write a parsed rollout as one choice of a chat completion."""
    message: dict[str, Any] = {"role": "assistant", "content": reply.content}
    finish_reason = "stop" if rollout.finished else "length"
    if not reply.content and (reply.reasoning or reply.calls):
        message["content"] = None
    if reply.reasoning:
        message["reasoning"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [call.as_openai_call(_new_call_id()) for call in reply.calls]
        # As in OpenAI's API, a call to a tool that the request names ends with "stop".
        if not isinstance(request.tool_choice, dict):
            finish_reason = "tool_calls"
    return {"index": index, "message": message, "finish_reason": finish_reason}


def logprobs(chat: ChatRenderer, rollout: Rollout) -> dict[str, Any]:
    """Write each token with its log-probability, and with no alternatives to it."""
    content: list[dict[str, Any]] = [
        {"token": chat.text((token,)), "logprob": logprob, "bytes": None, "top_logprobs": []}
        for token, logprob in zip(rollout.tokens, rollout.logprobs, strict=True)
    ]
    return {"content": content}


def _new_call_id() -> str:
    return uuid.uuid4().hex[:_CALL_ID_LENGTH]


async def stream(
    engine: Engine, adapter: Path | None, generation: Generation, request: ChatRequest
) -> AsyncIterator[bytes]:
    """Sample the request's choices, and yield their chunks as server-sent events."""
    loop = asyncio.get_running_loop()
    writer = _ChunkWriter(engine.policy.chat, generation.prompt, request)
    # An update is a choice's index, with its tokens so far or else with its finished future.
    updates: asyncio.Queue[tuple[int, tuple[int, ...] | Future[None]]] = asyncio.Queue()

    def report(index: int, update: tuple[int, ...] | Future[None]) -> None:
        loop.call_soon_threadsafe(updates.put_nowait, (index, update))

    # Each choice is a generation of its own, so that its tokens can be told from the others'.
    choices = [
        replace(generation, count=1, rollouts=[], rng=rng)
        for rng in generation.rng.spawn(request.n)
    ]
    try:
        for index, choice_generation in enumerate(choices):
            listener = partial(report, index)
            future = engine.generate(adapter, choice_generation, on_tokens=listener)
            future.add_done_callback(listener)
            yield writer.first_chunk(index)

        while writer.unfinished:
            index, update = await updates.get()
            if isinstance(update, tuple):
                chunk = writer.next_chunk(index, update)
                if chunk:
                    yield chunk
                continue

            error = update.exception()
            if error:
                yield encode_event(error_body(500, str(error)))
                return
            [rollout] = choices[index].rollouts
            yield writer.last_chunk(index, rollout)
    finally:
        for index in writer.unfinished:
            engine.abandon(choices[index])

    if request.stream_options.get("include_usage"):
        rollouts = [choice_generation.rollouts[0] for choice_generation in choices]
        yield writer.usage_chunk(usage(generation, rollouts))
    yield DONE_EVENT


class _ChunkWriter:
    """Writes the chunks of one streamed completion."""

    def __init__(self, chat: ChatRenderer, prompt: tuple[int, ...], request: ChatRequest) -> None:
        self._chat = chat
        self._prompt = prompt
        self._request = request
        self._header = completion_header(request)
        self.unfinished = dict.fromkeys(range(request.n), Reply())
        """For each choice that has not ended, what has been sent of it."""

    def first_chunk(self, index: int) -> bytes:
        return self._chunk(index, {"role": "assistant", "content": ""})

    def next_chunk(self, index: int, tokens: tuple[int, ...]) -> bytes | None:
        """Return the chunk for a choice's tokens so far, or None if they show nothing new."""
        request = self._request
        reply = self._chat.parse_unfinished(self._prompt, tokens, request.tools, request.settings)
        sent = self.unfinished[index]
        delta = _delta(sent, reply)
        if not delta:
            return None

        self.unfinished[index] = Reply(
            content=sent.content + delta.get("content", ""),
            reasoning=sent.reasoning + delta.get("reasoning", ""),
        )
        return self._chunk(index, delta)

    def last_chunk(self, index: int, rollout: Rollout) -> bytes:
        """Return the rest of a choice, with its tool calls and its finish reason."""
        request = self._request
        reply = self._chat.parse(self._prompt, rollout.tokens, request.tools, request.settings)
        whole = build_choice(index, reply, rollout, request)
        sent = self.unfinished.pop(index)
        delta = {"content": ""} | _delta(sent, reply)

        calls = whole["message"].get("tool_calls")
        if calls:
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        return self._chunk(index, delta, whole["finish_reason"])

    def usage_chunk(self, token_counts: dict[str, int]) -> bytes:
        return encode_event(self._header | {"choices": [], "usage": token_counts})

    def _chunk(self, index: int, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        update = {"index": index, "delta": delta, "finish_reason": finish_reason}
        return encode_event(self._header | {"choices": [update]})


def _delta(sent: Reply, reply: Reply) -> dict[str, Any]:
    """Return the reasoning and content that `reply` adds to what has been sent."""
    added = {
        "reasoning": reply.reasoning[len(sent.reasoning) :],
        "content": reply.content[len(sent.content) :],
    }
    return {name: text for name, text in added.items() if text}
