"""The built-in inference server: the routes of vLLM's API that Tracewheel uses."""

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
from learning.formats.validation import read_as
from learning.models.lora import check_adapter
from learning.models.parser import text_before_any
from learning.sampling.decoding import generation_for
from learning.sampling.generation import Generation
from learning.sampling.schemas import is_verdict_schema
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
_MAX_CAUSE_LENGTH = 300


class _Server:
    """The routes' handlers, with the adapters that have been loaded."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._policy = engine.policy
        self._adapters: dict[str, str] = {}
        """Each loaded adapter's path, by its name."""

    async def models(self, request: Request) -> Response:
        roots = {self._policy.name: self._policy.name} | self._adapters
        data = [{"id": name, "object": "model", "root": root} for name, root in roots.items()]
        return JSONResponse({"object": "list", "data": data})

    async def load(self, request: Request) -> Response:
        body = read_as(AdapterRequest, parse_json(await request.body()))
        if self._serves(body.lora_name):
            raise UserError(f"The adapter {body.lora_name} has already been loaded.")

        path = Path(body.lora_path)
        try:
            check_adapter(path)
        except UserError as error:
            raise HTTPException(404, str(error)) from error
        try:
            await asyncio.wrap_future(self._engine.load(path))
        except Exception as error:  # peft has no error type of its own.
            cause = str(error)[:_MAX_CAUSE_LENGTH]
            raise HTTPException(500, f"The adapter does not fit: {cause}") from error

        self._adapters[body.lora_name] = body.lora_path
        return PlainTextResponse(f"Loaded {body.lora_name}.")

    async def unload(self, request: Request) -> Response:
        body = read_as(AdapterRequest, parse_json(await request.body()))
        name = body.lora_name
        if self._adapters.pop(name, None) is None:
            raise HTTPException(404, f"The adapter {name} is not loaded.")
        return PlainTextResponse(f"Unloaded {name}.")

    async def chat(self, request: Request) -> Response:
        body = read_as(ChatRequest, parse_json(await request.body()))
        generation = self._chat_generation(body)
        if body.stream:
            adapter = self._adapter_path(body.model)
            events = replies.stream(self._engine, adapter, generation, body)
            return StreamingResponse(events, media_type="text/event-stream")

        rollouts = await self._sample(request, body.model, generation)
        chat = self._policy.chat
        choices = []
        for index, rollout in enumerate(rollouts):
            reply = chat.parse(generation.prompt, rollout.tokens, body.tools, body.settings)
            choice = replies.build_choice(index, reply, rollout, body)
            choice["logprobs"] = replies.logprobs(chat, rollout) if body.logprobs else None
            choices.append(choice)
        usage = replies.usage(generation, rollouts)
        return JSONResponse(replies.completion_header(body) | {"choices": choices, "usage": usage})

    async def complete(self, request: Request) -> Response:
        body = read_as(CompletionRequest, parse_json(await request.body()))
        vocabulary = self._policy.model.get_input_embeddings().num_embeddings
        if max(body.prompt) >= vocabulary:
            raise UserError("The prompt has a token id that the model does not know.")

        stops = [body.stop] if isinstance(body.stop, str) else body.stop
        generation = Generation(
            prompt=tuple(body.prompt),
            max_tokens=min(body.max_tokens, self._context_left(body.prompt)),
            count=body.n,
            temperature=body.temperature,
            stop=StopStrings.of(self._policy.chat, stops),
            rng=np.random.default_rng(body.seed),
        )
        rollouts = await self._sample(request, body.model, generation, body.priority)

        choices = []
        for index, rollout in enumerate(rollouts):
            text = self._policy.chat.text(rollout.tokens)
            choice = {
                "index": index,
                "text": text_before_any(text, stops),
                "token_ids": rollout.tokens,
                "logprobs": {"token_logprobs": rollout.logprobs},
                "finish_reason": "stop" if rollout.finished else "length",
            }
            choices.append(choice)
        return JSONResponse({"object": "text_completion", "model": body.model, "choices": choices})

    def _serves(self, model: str) -> bool:
        return model == self._policy.name or model in self._adapters

    def _adapter_path(self, model: str) -> Path | None:
        """Return the path of the adapter with this name, or None for the base model."""
        if not self._serves(model):
            raise HTTPException(
                404, f"The model {model} does not exist; the base is {self._policy.name}."
            )
        return Path(self._adapters[model]) if model in self._adapters else None

    async def _sample(
        self, request: Request, model: str, generation: Generation, priority: int = 0
    ) -> list[Rollout]:
        """Return a rollout for each sample, in random order. Stop if the client leaves."""
        adapter = self._adapter_path(model)
        future = self._engine.generate(adapter, generation, priority)
        try:
            async with until_disconnect(request.receive):
                await asyncio.wrap_future(future)
        except ClientDisconnect:
            self._engine.abandon(generation)
            raise

        rollouts = []
        for rollout in generation.rollouts:
            rollouts += [rollout] * rollout.count
        # Short replies finish first, so without this the first choice would be the shortest.
        order = generation.rng.permutation(len(rollouts))
        return [rollouts[position] for position in order]

    def _context_left(self, prompt: Sequence[int]) -> int:
        """Count the tokens that fit in the context after the prompt. Raise if none do."""
        tokens_left = self._policy.context_length - len(prompt)
        if tokens_left < 1:
            raise UserError(
                f"The prompt has {len(prompt)} tokens, and the model's context holds "
                f"{self._policy.context_length}."
            )
        return tokens_left

    def _chat_generation(self, body: ChatRequest) -> Generation:
        chat = self._policy.chat
        settings = body.settings
        messages = [_text_only(message) for message in body.messages]
        prompt = chat.prompt(messages, body.tools, settings)
        default_limit = _THINKING_MAX_TOKENS if chat.thinks(settings) else _DEFAULT_MAX_TOKENS
        limit = settings.max_tokens or default_limit
        # vLLM takes a negative seed, and NumPy does not.
        seed = None if body.seed is None else abs(body.seed)

        generation = generation_for(
            chat,
            prompt,
            settings,
            max_tokens=min(limit, self._context_left(prompt)),
            count=body.n,
            rng=np.random.default_rng(seed),
            tools=body.tools,
        )
        if generation.unenforced:
            raise UserError(generation.unenforced)
        if not body.tools and is_verdict_schema(settings.json_schema or {}):
            # A small judge would ramble in its reason, until its reply is cut off.
            generation.constraint = one_of(chat, prompt, settings, body.forced_replies())
        return generation


def _text_only(message: dict[str, Any]) -> Message:
    """Leave out images and sounds, since this server runs only a model's language part."""
    if isinstance(message.get("content"), list):
        parts = [part for part in message["content"] if isinstance(part.get("text"), str)]
        message = message | {"content": parts}
    return cast(Message, message)


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, error.detail)
    return error_response(400, str(error))


def create_app(engine: Engine) -> Starlette:
    """Return the ASGI app that serves this engine's model."""
    server = _Server(engine)
    handled_errors = (HTTPException, UserError, RecordError, ClientDisconnect)
    return Starlette(
        routes=[
            Route("/v1/models", server.models),
            Route("/v1/chat/completions", server.chat, methods=["POST"]),
            Route("/v1/completions", server.complete, methods=["POST"]),
            Route("/v1/load_lora_adapter", server.load, methods=["POST"]),
            Route("/v1/unload_lora_adapter", server.unload, methods=["POST"]),
        ],
        exception_handlers=dict.fromkeys(handled_errors, _error_response),
    )
