"""The built-in server's chat replies, whole or streamed."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from learning.models.chat import ChatRenderer
from learning.rollout.generation import Generation
from learning.serving.engine import Engine
from learning.serving.events import DONE, event
from learning.serving.openai_errors import error_body
from learning.serving.protocol import ChatRequest
from learning.types import Rollout


def heading(asked: ChatRequest) -> dict[str, Any]:
    kind = "chat.completion.chunk" if asked.stream else "chat.completion"
    name = f"chatcmpl-{uuid.uuid4().hex}"
    return {"id": name, "object": kind, "created": int(time.time()), "model": asked.model}


def usage(generation: Generation, rollouts: list[Rollout]) -> dict[str, int]:
    prompt, said = len(generation.prompt), sum(len(it.tokens) for it in rollouts)
    return {"prompt_tokens": prompt, "completion_tokens": said, "total_tokens": prompt + said}


def _text(chat: ChatRenderer, tokens: tuple[int, ...], asked: ChatRequest) -> str:
    return chat.text_with_calls(tokens) if asked.may_call else chat.text(tokens)


def choice(index: int, chat: ChatRenderer, rollout: Rollout, asked: ChatRequest) -> dict[str, Any]:
    text, finished = _text(chat, rollout.tokens, asked), rollout.finished
    for stop in asked.stops:
        if stop in text:
            text, finished = text[: text.index(stop)], True
    message: dict[str, Any] = {"role": "assistant", "content": text}
    reason = "stop" if finished else "length"
    rest, found, _ = chat.call_syntax.read(text, asked.tools) if asked.may_call else ("", [], False)
    if calls := [call.written(uuid.uuid4().hex[:9]) for call in found]:
        message, reason = message | {"content": rest or None, "tool_calls": calls}, "tool_calls"
    return {"index": index, "message": message, "finish_reason": reason}


def _settled(chat: ChatRenderer, tokens: tuple[int, ...], asked: ChatRequest) -> str:
    """The beginning that no later token can turn into a stop, a tool call or another character."""
    text = _text(chat, tokens, asked).rstrip("\ufffd")
    for mark in [*asked.stops, *([chat.call_syntax.opener or "{"] if asked.may_call else [])]:
        text = text.partition(mark)[0]
        begun = (n for n in range(min(len(mark), len(text)), 0, -1) if text.endswith(mark[:n]))
        text = text[: len(text) - next(begun, 0)]
    return text


async def stream(
    engine: Engine, adapter: Path | None, generation: Generation, asked: ChatRequest
) -> AsyncIterator[bytes]:
    loop, head, chat = asyncio.get_running_loop(), heading(asked), engine.policy.chat
    news: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()

    def tell(index: int, what: object) -> None:
        loop.call_soon_threadsafe(news.put_nowait, (index, what))

    def chunk(index: int, delta: dict[str, Any], reason: str | None = None) -> bytes:
        return event(
            head | {"choices": [{"index": index, "delta": delta, "finish_reason": reason}]}
        )

    parts = [
        replace(generation, count=1, rollouts=[], rng=it) for it in generation.rng.spawn(asked.n)
    ]
    sent = dict.fromkeys(range(asked.n), "")
    try:
        for index, part in enumerate(parts):
            listener = partial(tell, index)
            engine.generate(adapter, part, on_tokens=listener).add_done_callback(listener)
            yield chunk(index, {"role": "assistant", "content": ""})
        while sent:
            index, what = await news.get()
            if isinstance(what, tuple):
                if more := _settled(chat, what, asked)[len(sent[index]) :]:
                    sent[index] += more
                    yield chunk(index, {"content": more})
            elif error := what.exception():
                yield event(error_body(500, str(error)))
                return
            else:
                [rollout] = parts[index].rollouts
                whole = choice(index, chat, rollout, asked)
                delta = {"content": (whole["message"]["content"] or "")[len(sent.pop(index)) :]}
                if calls := whole["message"].get("tool_calls"):
                    delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(calls)]
                yield chunk(index, delta, whole["finish_reason"])
    finally:
        for index in sent:
            engine.abandon(parts[index])
    if asked.stream_options.get("include_usage"):
        counts = usage(generation, [part.rollouts[0] for part in parts])
        yield event(head | {"choices": [], "usage": counts})
    yield DONE
