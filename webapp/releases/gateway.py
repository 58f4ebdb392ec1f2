"""The OpenAI-compatible gateway. Each answered call is stored before its reply is sent."""

import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, ParamSpec, TypeVar, cast

from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import InterfaceError, OperationalError, connection
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from learning.conversation import Conversation, Message
from learning.formats.json_records import RecordError, parse_json, storable
from learning.formats.native import Messages, Name, read_as, read_trace
from learning.serving.client import InferenceClient, InferenceError
from learning.serving.openai_errors import error_response
from webapp.deployments.serving import Served
from webapp.releases.routing import Refusal, Routing, authenticate, route
from webapp.traces.ingest import record_call

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _ChatRequest(BaseModel):
    """What the gateway reads. Every other field passes through."""

    model: str
    messages: Messages
    tools: list[dict[str, Any]] = []
    user: Name = ""
    metadata: dict[str, Any] = {}
    stream: bool = False


async def _in_database(function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Outside a Django request, asgiref runs these on one thread, which keeps its connection."""

    def call() -> _T:
        try:
            return function(*args, **kwargs)
        except (OperationalError, InterfaceError) as error:
            connection.close()
            raise Refusal(503, "The database is busy or away: try again.") from error

    return await sync_to_async(call)()


async def _read_json(request: Request) -> Any:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            raise Refusal(413, "The request is larger than 64 MB.")
    return parse_json(bytes(body))


class Gateway:
    def __init__(self) -> None:
        self._clients: dict[tuple[str, str], InferenceClient] = {}
        self.routes = [
            Route("/v1/chat/completions", self._handle, methods=["POST"]),
            Route("/v1/models", self._handle, methods=["GET"]),
        ]

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        yield
        for client in self._clients.values():
            await client.close()

    async def _handle(self, request: Request) -> Response:
        try:
            return await self._answer(request)
        except RecordError as error:
            return error_response(400, str(error))
        except Refusal as error:
            return error_response(error.status, str(error))
        except InferenceError as error:
            # The upstream's refusal of our key must not read as ours of the caller's.
            return error_response(502 if error.status in (401, 403) else error.status, str(error))

    async def _answer(self, request: Request) -> Response:
        key = await _in_database(authenticate, request.headers.get("authorization", ""))
        project = key.project
        if request.method != "POST":
            model = {"id": project.name, "object": "model", "owned_by": "tracewheel"}
            created = int(project.created_at.timestamp())
            return JSONResponse({"object": "list", "data": [model | {"created": created}]})

        body = await _read_json(request)
        asked = read_as(_ChatRequest, body)
        if asked.model != project.name:
            raise Refusal(404, f"This key's model is {project.name}, not {asked.model}.")
        if asked.stream:
            raise Refusal(400, "The gateway does not stream: leave out `stream`.")
        conversation = Conversation(cast(list[Message], asked.messages))
        pinned = request.headers.get("x-tracewheel-candidate")
        routing = await _in_database(route, key, pinned, asked.user, conversation)

        started = time.monotonic()
        served, reply = await self._ask(routing, body | {"messages": asked.messages})
        reply = storable(reply, set()) | {"id": f"chatcmpl-{uuid.uuid4().hex}"}
        if call := routing.call:
            call.reply_id, call.candidate = reply["id"], served.candidate.name
            call.latency_ms = round(1000 * (time.monotonic() - started))
            call.usage, call.fell_back = reply.get("usage") or {}, served is not routing.first
            trace = {
                "id": reply["id"],
                "messages": [*asked.messages, reply["choices"][0]["message"]],
                "tools": asked.tools,
                "model": served.candidate.name,
                "user_id": asked.user,
                "metadata": asked.metadata,
            }
            await _in_database(record_call, project=project, record=read_trace(trace), call=call)
        return JSONResponse(reply | {"model": project.name})

    async def _ask(self, routing: Routing, body: dict[str, Any]) -> tuple[Served, dict[str, Any]]:
        try:
            return routing.first, await routing.first.chat(self._client(routing.first), body)
        except InferenceError:
            if routing.fallback is None:
                raise
            return routing.fallback, await routing.fallback.chat(
                self._client(routing.fallback), body
            )

    def _client(self, served: Served) -> InferenceClient:
        address = (served.url, served.api_key)
        if address not in self._clients:
            self._clients[address] = InferenceClient(*address)
        return self._clients[address]
