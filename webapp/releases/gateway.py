"""The OpenAI-compatible gateway. Each answered call is stored before its reply is sent."""

import json
import re
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast

from django.utils import timezone
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from learning.conversation import Conversation, Message
from learning.formats.entries import Found, Raw
from learning.formats.errors import RecordError
from learning.formats.json_values import parse_json, storable
from learning.formats.native import Messages, Name, read_as, read_trace
from learning.serving.client import InferenceClient, InferenceError
from learning.serving.openai_errors import error_response
from webapp.deployments.serving import Served
from webapp.projects.bare_routes import Refusal, authenticate, in_database, read_body
from webapp.projects.models import Project, Scope
from webapp.releases.routing import Routing, route
from webapp.traces.ingest import ingest
from webapp.traces.records import StoredCall

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-")


class _ChatRequest(BaseModel):
    """What the gateway reads. Every other field passes through."""

    model: str
    messages: Messages
    tools: list[dict[str, Any]] = []
    user: Name = ""
    metadata: dict[str, Any] = {}
    stream: bool = False


def _record(project: Project, asked: _ChatRequest, call: StoredCall, pair: dict[str, Any]) -> None:
    trace = {
        "id": call.id,
        "messages": [*asked.messages, pair["response"]["choices"][0]["message"]],
        "tools": asked.tools,
        "model": call.candidate,
        "user_id": asked.user,
        "timestamp": call.timestamp,
        "metadata": asked.metadata,
    }
    record = read_trace(trace)
    call.turn, record.calls = len(asked.messages), [call]
    found = Found(record, Raw("json", json.dumps(pair).encode()), joins=True)
    ingest(project=project, entries=[found], via="/v1/chat/completions")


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
            response = error_response(error.status, str(error))
            response.headers.update(error.headers)
            return response
        except InferenceError as error:
            # The upstream's refusal of our key must not read as ours of the caller's.
            return error_response(502 if error.status in (401, 403) else error.status, str(error))

    async def _answer(self, request: Request) -> Response:
        key = await authenticate(request, Scope.INFERENCE, Scope.ADMIN)
        project = key.project
        if request.method != "POST":
            model = {"id": project.name, "object": "model", "owned_by": "tracewheel"}
            created = int(project.created_at.timestamp())
            return JSONResponse({"object": "list", "data": [model | {"created": created}]})

        body = parse_json(await read_body(request))
        asked = read_as(_ChatRequest, body)
        if asked.model != project.name:
            raise Refusal(404, f"This key's model is {project.name}, not {asked.model}.")
        if asked.stream:
            raise Refusal(400, "The gateway does not stream: leave out `stream`.")
        conversation = Conversation(cast(list[Message], asked.messages))
        pinned = request.headers.get("x-tracewheel-candidate")
        routing = await in_database(route, key, pinned, asked.user, conversation)

        asked_at, started = timezone.now(), time.monotonic()
        served, reply = await self._ask(routing, body | {"messages": asked.messages})
        reply = storable(reply, set()) | {"id": f"chatcmpl-{uuid.uuid4().hex}"}
        if call := routing.call:
            call.id = call.key = reply["id"]
            call.candidate, call.fell_back = served.candidate.name, served is not routing.first
            call.model, call.usage = str(reply.get("model") or "")[:200], reply.get("usage") or {}
            call.timestamp, call.latency_ms = asked_at, round(1000 * (time.monotonic() - started))
            if caller := _TRACEPARENT.match(request.headers.get("traceparent", "")):
                call.thread, call.parent_span = caller.groups()
            await in_database(_record, project, asked, call, {"request": body, "response": reply})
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
