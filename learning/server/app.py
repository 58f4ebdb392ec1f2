"""The built-in inference server: the routes of vLLM's that we use."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from learning.clients.openai_errors import error_response
from learning.errors import RecordError, UserError
from learning.formats.native import read_as
from learning.models.lora import check_adapter
from learning.models.parser import before_any
from learning.sampling.decoding import generation_for
from learning.sampling.generation import Generation
from learning.sampling.schemas import is_verdict
from learning.sampling.stop_strings import StopStrings
from learning.sampling.structured_outputs import one_of
from learning.server import replies
from learning.server.disconnects import until_disconnect
from learning.server.engine import Engine
from learning.server.schemas import AdapterRequest, ChatRequest, CompletionRequest
from learning.types import Message, Rollout
from learning.types.json_values import parse_json

_DEFAULT_MAX_TOKENS = 512
_THINKING_MAX_TOKENS = 4096


class _Server:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._policy = engine.policy
        self._adapters: dict[str, str] = {}

    async def models(self, request: Request) -> Response:
        roots = {self._policy.name: self._policy.name} | self._adapters
        data = [{"id": name, "object": "model", "root": root} for name, root in roots.items()]
        return JSONResponse({"object": "list", "data": data})

    async def load(self, request: Request) -> Response:
        asked = read_as(AdapterRequest, parse_json(await request.body()))
        if asked.lora_name in (*self._adapters, self._policy.name):
            raise UserError(f"The adapter {asked.lora_name} has already been loaded.")
        try:
            check_adapter(Path(asked.lora_path))
        except UserError as error:
            raise HTTPException(404, str(error)) from error
        try:
            await asyncio.wrap_future(self._engine.load(Path(asked.lora_path)))
        except Exception as error:  # peft has no error type of its own.
            raise HTTPException(500, f"The adapter does not fit: {str(error)[:300]}") from error
        self._adapters[asked.lora_name] = asked.lora_path
        return PlainTextResponse(f"Loaded {asked.lora_name}.")

    async def unload(self, request: Request) -> Response:
        name = read_as(AdapterRequest, parse_json(await request.body())).lora_name
        if self._adapters.pop(name, None) is None:
            raise HTTPException(404, f"The adapter {name} is not loaded.")
        return PlainTextResponse(f"Unloaded {name}.")

    async def chat(self, request: Request) -> Response:
        asked = read_as(ChatRequest, parse_json(await request.body()))
        generation = self._generation(asked)
        if asked.stream:
            events = replies.stream(self._engine, self._path(asked.model), generation, asked)
            return StreamingResponse(events, media_type="text/event-stream")
        rollouts = await self._sample(request, asked.model, generation)
        chat = self._policy.chat
        choices = []
        for index, rollout in enumerate(rollouts):
            reply = chat.parse(generation.prompt, rollout.tokens, asked.tools, asked.settings)
            choices.append(replies.choice(index, reply, rollout, asked))
        usage = replies.usage(generation, rollouts)
        return JSONResponse(replies.heading(asked) | {"choices": choices, "usage": usage})

    async def complete(self, request: Request) -> Response:
        asked = read_as(CompletionRequest, parse_json(await request.body()))
        if max(asked.prompt) >= self._policy.model.get_input_embeddings().num_embeddings:
            raise UserError("The prompt has a token id that the model does not know.")
        stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop
        generation = Generation(
            tuple(asked.prompt),
            min(asked.max_tokens, self._room_after(asked.prompt)),
            count=asked.n,
            temperature=asked.temperature,
            stop=StopStrings.of(self._policy.chat, stops),
            rng=np.random.default_rng(asked.seed),
        )
        choices = [
            {
                "index": index,
                "text": before_any(self._policy.chat.text(rollout.tokens), stops),
                "token_ids": rollout.tokens,
                "logprobs": {"token_logprobs": rollout.logprobs},
                "finish_reason": "stop" if rollout.finished else "length",
            }
            for index, rollout in enumerate(
                await self._sample(request, asked.model, generation, asked.priority)
            )
        ]
        return JSONResponse({"object": "text_completion", "model": asked.model, "choices": choices})

    def _path(self, model: str) -> Path | None:
        if model not in (*self._adapters, self._policy.name):
            raise HTTPException(
                404, f"The model {model} does not exist; the base is {self._policy.name}."
            )
        return Path(self._adapters[model]) if model in self._adapters else None

    async def _sample(
        self, request: Request, model: str, generation: Generation, priority: int = 0
    ) -> list[Rollout]:
        future = self._engine.generate(self._path(model), generation, priority)
        try:
            async with until_disconnect(request.receive):
                await asyncio.wrap_future(future)
        except ClientDisconnect:
            self._engine.abandon(generation)
            raise
        rollouts = [rollout for rollout in generation.rollouts for _ in range(rollout.count)]
        # Short replies finish first, so without this the first choice would be the shortest.
        return [rollouts[i] for i in generation.rng.permutation(len(rollouts))]

    def _room_after(self, prompt: Sequence[int]) -> int:
        if (room := self._policy.context_length - len(prompt)) < 1:
            raise UserError(
                f"The prompt has {len(prompt)} tokens, and the model's context holds "
                f"{self._policy.context_length}."
            )
        return room

    def _generation(self, asked: ChatRequest) -> Generation:
        chat = self._policy.chat
        settings = asked.settings
        messages = [_text_only(message) for message in asked.messages]
        prompt = chat.prompt(messages, asked.tools, settings)
        default_limit = _THINKING_MAX_TOKENS if chat.thinks(settings) else _DEFAULT_MAX_TOKENS
        generation = generation_for(
            chat,
            prompt,
            settings,
            max_tokens=min(settings.max_tokens or default_limit, self._room_after(prompt)),
            count=asked.n,
            rng=np.random.default_rng(None if asked.seed is None else abs(asked.seed)),
            tools=asked.tools,
        )
        if generation.unenforced:
            raise UserError(generation.unenforced)
        if not asked.tools and is_verdict(settings.json_schema or {}):
            # A small judge would ramble in its reason, until its reply is cut off.
            generation.constraint = one_of(chat, prompt, settings, asked.forced_replies())
        return generation


def _text_only(message: dict[str, Any]) -> Message:
    """Leave out images and sounds, since this server runs only a model's language part."""
    if isinstance(message.get("content"), list):
        parts = [part for part in message["content"] if isinstance(part.get("text"), str)]
        message = message | {"content": parts}
    return cast(Message, message)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail)
    return error_response(400, str(error))


def create_app(engine: Engine) -> Starlette:
    server = _Server(engine)
    return Starlette(
        routes=[
            Route("/v1/models", server.models),
            Route("/v1/chat/completions", server.chat, methods=["POST"]),
            Route("/v1/completions", server.complete, methods=["POST"]),
            Route("/v1/load_lora_adapter", server.load, methods=["POST"]),
            Route("/v1/unload_lora_adapter", server.unload, methods=["POST"]),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, UserError, RecordError, ClientDisconnect), _refuse
        ),
    )
