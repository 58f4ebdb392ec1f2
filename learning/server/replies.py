"""The built-in server's chat replies, whole or streamed."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from learning.clients.openai_errors import error_body
from learning.clients.server_sent_events import DONE, event
from learning.sampling.generation import Generation
from learning.server.engine import Engine
from learning.server.schemas import ChatRequest
from learning.types import Reply, Rollout


def heading(asked: ChatRequest) -> dict[str, Any]:
    kind = "chat.completion.chunk" if asked.stream else "chat.completion"
    name = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": asked.model}


def usage(generation: Generation, rollouts: list[Rollout]) -> dict[str, int]:
    prompt = len(generation.prompt)
    completion = sum(len(rollout.tokens) for rollout in rollouts)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
    }


def choice(index: int, reply: Reply, rollout: Rollout, asked: ChatRequest) -> dict[str, Any]:
    """Write a parsed rollout as one choice of a chat completion."""
    message: dict[str, Any] = {"role": "assistant", "content": reply.content}
    finish_reason = "stop" if rollout.finished else "length"
    if not reply.content and (reply.reasoning or reply.calls):
        message["content"] = None
    if reply.reasoning:
        message["reasoning"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = [call.written(uuid.uuid4().hex[:9]) for call in reply.calls]
        # As in OpenAI's API, a call to a tool that the request names ends with "stop".
        if not isinstance(asked.tool_choice, dict):
            finish_reason = "tool_calls"
    return {"index": index, "message": message, "finish_reason": finish_reason}


def _delta(sent: Reply, reply: Reply) -> dict[str, Any]:
    """Return the reasoning and content that `reply` adds to what has been sent."""
    added = {
        "reasoning": reply.reasoning[len(sent.reasoning) :],
        "content": reply.content[len(sent.content) :],
    }
    return {name: text for name, text in added.items() if text}


async def stream(
    engine: Engine, adapter: Path | None, generation: Generation, asked: ChatRequest
) -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    head = heading(asked)
    chat = engine.policy.chat
    prompt = generation.prompt
    # Each update is a choice's index, with its tokens so far or else with its finished future.
    updates: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()

    def report(index: int, update: object) -> None:
        loop.call_soon_threadsafe(updates.put_nowait, (index, update))

    def chunk(index: int, delta: dict[str, Any], reason: str | None = None) -> bytes:
        return event(
            head | {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]}
        )

    parts = [
        replace(generation, count=1, rollouts=[], rng=rng) for rng in generation.rng.spawn(asked.n)
    ]
    sent = dict.fromkeys(range(asked.n), Reply())
    try:
        for index, part in enumerate(parts):
            listener = partial(report, index)
            engine.generate(adapter, part, on_tokens=listener).add_done_callback(listener)
            yield chunk(index, {"role": "assistant", "content": ""})
        while sent:
            index, update = await updates.get()
            if isinstance(update, tuple):
                reply = chat.parse_unfinished(prompt, update, asked.tools, asked.settings)
                if delta := _delta(sent[index], reply):
                    sent[index] = Reply(
                        content=sent[index].content + delta.get("content", ""),
                        reasoning=sent[index].reasoning + delta.get("reasoning", ""),
                    )
                    yield chunk(index, delta)
            elif error := update.exception():
                yield event(error_body(500, str(error)))
                return
            else:
                [rollout] = parts[index].rollouts
                reply = chat.parse(prompt, rollout.tokens, asked.tools, asked.settings)
                whole = choice(index, reply, rollout, asked)
                delta = {"content": ""} | _delta(sent.pop(index), reply)
                if calls := whole["message"].get("tool_calls"):
                    delta["tool_calls"] = [
                        call | {"index": number} for number, call in enumerate(calls)
                    ]
                yield chunk(index, delta, whole["finish_reason"])
    finally:
        for index in sent:
            engine.abandon(parts[index])
    if asked.stream_options.get("include_usage"):
        counts = usage(generation, [part.rollouts[0] for part in parts])
        yield event(head | {"choices": [], "usage": counts})
    yield DONE
