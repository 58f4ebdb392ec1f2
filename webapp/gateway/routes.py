"""The gateway's routes. Each call is on disk before its reply ends."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from django.conf import settings
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from learning.clients.inference import BLOCKED_ADDRESS_STATUS, InferenceError
from learning.errors import RecordError
from learning.server.disconnects import until_disconnect
from learning.types.json_values import dump_json
from webapp.deployments.serving import without_streaming
from webapp.gateway.apis.anthropic import AnthropicMessages
from webapp.gateway.apis.protocol import Api
from webapp.gateway.apis.responses import Responses
from webapp.gateway.calls import GatewayCall
from webapp.gateway.fallback import Lineup, Upstreams, lineup_for
from webapp.gateway.history import UnknownResponse
from webapp.gateway.peer_service import PeerService
from webapp.gateway.receiving import check_model, receive_call
from webapp.gateway.recorder import Recorder
from webapp.gateway.routing import ProjectRoutes, Router, ShadowTest, read_named_candidate
from webapp.gateway.streaming import Relay
from webapp.projects.actions import hash_key
from webapp.projects.models import masker_of
from webapp.projects.starlette_routes import NO_KEY, Refusal, in_database
from webapp.traces.refused_requests import drop_frames, status_of

_MAX_SHADOW_CALLS = 16
_CANNOT_STORE = "Tracewheel cannot store this call, because its disk is full: try again later."
_DISK_RETRY_SECONDS = 5
# This is nginx's status for a caller who has closed the connection.
_CALLER_HUNG_UP = 499

_CHAT = Api()
_ANTHROPIC = AnthropicMessages()
_APIS = {api.path: api for api in (_CHAT, Responses(), _ANTHROPIC)}


class Gateway:
    """The ASGI application behind /v1/."""

    def __init__(self) -> None:
        self._router = Router()
        self.recorder = Recorder()
        self._peer_service = PeerService()
        self._upstreams = Upstreams()
        self._shadow_tasks: set[asyncio.Task[None]] = set()
        self.routes = [
            *(Route(path, self, methods=["POST"]) for path in _APIS),
            # These are refused, but in the form of error that their callers can read.
            Route("/v1/responses/{rest:path}", self, methods=["GET", "POST", "DELETE"]),
            Route("/v1/messages/{rest:path}", self, methods=["GET", "POST", "DELETE"]),
            Route("/v1/models", self, methods=["GET"]),
            Route("/v1/models/{model}", self, methods=["GET"]),
        ]

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        """Run the gateway's threads for as long as the server runs."""
        self._router.start()
        self.recorder.start()
        self._peer_service.start()
        yield
        for task in self._shadow_tasks:
            task.cancel()
        await self._upstreams.close()
        self.recorder.stop()
        self._peer_service.stop()
        self._router.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        api = _api_of(request)
        try:
            response = await self._respond(request, api, send)
        except (RecordError, Refusal) as error:
            details = error.details if isinstance(error, UnknownResponse) else None
            response = api.error_response(status_of(error), str(error), details)
            drop_frames(error)
        if response:
            await response(scope, receive, send)

    async def _respond(self, request: Request, api: Api, send: Send) -> Response | None:
        """Return the response, or None if it has been streamed through `send`."""
        project, is_admin = await self._authenticate(api.key_of(request))
        if "rest" in request.path_params:
            raise Refusal(404, f"Tracewheel serves POST {api.path}, and no route below it.")
        if request.method != "POST":
            return _models_response(request, api, project)

        call = await receive_call(request, api, project)
        candidate_name = request.headers.get("x-tracewheel-candidate")
        if candidate_name is None:
            if self.recorder.cannot_store and settings.REFUSE_WHEN_DISK_FULL:
                return _failure_response(api, self._refuse_unstored())
            call.note_traceparent(request.headers)
            lineup = lineup_for(project, call)
            return await self._serve(request, send, call, lineup, record_in=project)

        if not is_admin:
            raise Refusal(403, "X-Tracewheel-Candidate needs a key with the scope admin.")
        candidate = await in_database(read_named_candidate, project, candidate_name)
        return await self._serve(request, send, call, Lineup([candidate]), record_in=None)

    async def _authenticate(self, key: str) -> tuple[ProjectRoutes, bool]:
        """Return the project of a key, and whether that key is an admin's."""
        table = await self._router.table()
        project_id, scopes = table.keys.get(hash_key(key), (0, []))
        if project_id not in table.projects:
            raise Refusal(401, NO_KEY)

        is_admin = "admin" in scopes
        if not is_admin and "inference" not in scopes:
            raise Refusal(403, "This needs a key with the scope inference or admin.")
        return table.projects[project_id], is_admin

    async def _serve(
        self,
        request: Request,
        send: Send,
        call: GatewayCall,
        lineup: Lineup,
        *,
        record_in: ProjectRoutes | None,
    ) -> Response | None:
        """Answer a call. With `record_in`, it is written to the spool before its reply ends."""
        relay = Relay(call, send)
        reply: dict[str, Any] = {}
        failure = None
        try:
            async with until_disconnect(request.receive):
                if call.request.stream:
                    await self._relay_stream(call, lineup, relay)
                    reply = call.writer.checked(relay.reply())
                else:
                    reply = await self._upstreams.chat(call, lineup) | {"id": call.id}
        except ClientDisconnect:
            message = "The caller hung up before the reply had ended."
            failure = InferenceError(message, _CALLER_HUNG_UP)
        except InferenceError as error:
            failure = _for_the_caller(error)
            # A stream that breaks counts against its candidate, though no other can step in.
            if relay.started:
                call.facts["fell_back"] = True

        if record_in:
            if relay.started and not reply:
                reply = relay.reply()
            is_kept = await self._record(record_in, call, reply, failure)
            if not is_kept and not failure:
                failure = self._refuse_unstored()

        if relay.started:
            if failure:
                await relay.end(call.writer.error_events(502, str(failure)))
            else:
                await relay.end(call.writer.last_events(reply))
            return None

        if failure:
            response = _failure_response(call.api, failure)
        else:
            response = Response(dump_json(call.writer.whole(reply)), media_type="application/json")
        response.headers.update(call.response_headers)
        return response

    def _refuse_unstored(self) -> InferenceError:
        self.recorder.refused_calls += 1
        return InferenceError(_CANNOT_STORE, 503, retry_after=_DISK_RETRY_SECONDS)

    async def _relay_stream(self, call: GatewayCall, lineup: Lineup, relay: Relay) -> None:
        first_chunks, rest = await self._upstreams.stream(call, lineup)
        async with aclosing(rest):
            await relay.pass_on(first_chunks)
            async for chunks in rest:
                await relay.pass_on(chunks)

    async def _record(
        self,
        project: ProjectRoutes,
        call: GatewayCall,
        reply: dict[str, Any],
        failure: InferenceError | None,
    ) -> bool:
        """Store a call, and have any shadowing challenger answer it. Return False to refuse it."""
        header = call.spool_header(reply, error=str(failure or ""))
        line = _spool_line(project, header, call.spool_payload(reply))
        if not await self.recorder.store(line):
            if settings.REFUSE_WHEN_DISK_FULL:
                return False
            self.recorder.held.add(line, call.id)

        if project.shadow and not failure and len(self._shadow_tasks) < _MAX_SHADOW_CALLS:
            task = asyncio.create_task(self._shadow(project, project.shadow, call, reply))
            self._shadow_tasks.add(task)
            task.add_done_callback(self._shadow_tasks.discard)
        return True

    async def _shadow(
        self, project: ProjectRoutes, test: ShadowTest, call: GatewayCall, reply: dict[str, Any]
    ) -> None:
        """Ask the challenger the same request, and store its reply beside the champion's."""
        case: dict[str, Any] = {
            "id": call.id,
            "messages": call.request.messages,
            "champion": _shadow_side(call, reply),
        }
        shadow_call = replace(call, body=without_streaming(call.body), facts={})
        shadow_call.restart_clock()
        try:
            shadow_reply = await self._upstreams.chat(shadow_call, Lineup([test.challenger]))
        except InferenceError as error:
            case["error"] = str(_for_the_caller(error))
        else:
            case["challenger"] = _shadow_side(shadow_call, shadow_reply)

        header = {"project": call.project_id, "shadow": test.release}
        await self.recorder.store(_spool_line(project, header, case))


def _spool_line(project: ProjectRoutes, header: dict[str, Any], payload: dict[str, Any]) -> bytes:
    if project.masked:
        masker = masker_of(project.pk, project.masked)
        header = masker.value(header)
        payload = masker.value(payload)
    # JSON holds no bare tab.
    return b"%b\t%b" % (dump_json(header), dump_json(payload))


def _api_of(request: Request) -> Api:
    path: str = request.scope["path"]
    for api_path, api in _APIS.items():
        if path.startswith(api_path):
            return api
    # Both providers list their models at the same address.
    return _ANTHROPIC if "anthropic-version" in request.headers else _CHAT


def _models_response(request: Request, api: Api, project: ProjectRoutes) -> Response:
    """Answer /v1/models or /v1/models/NAME. A key's one model is named for its project."""
    entry = api.model_entry(project.name, project.created)
    if "model" not in request.path_params:
        return JSONResponse(api.model_list(entry))
    check_model(project, request.path_params["model"])
    return JSONResponse(entry)


def _failure_response(api: Api, failure: InferenceError) -> Response:
    response = api.error_response(failure.status, str(failure), failure.details)
    if 0 < failure.retry_after < math.inf:
        response.headers["Retry-After"] = str(math.ceil(failure.retry_after))
    return response


def _shadow_side(call: GatewayCall, reply: dict[str, Any]) -> dict[str, Any]:
    """Return what a shadow test compares of one candidate's reply."""
    choices = reply.get("choices") or [{}]
    return {"message": choices[0].get("message", {}), "latency_ms": call.latency_ms}


def _for_the_caller(error: InferenceError) -> InferenceError:
    """Return the error to pass on. A fault in our own setup becomes a 502."""
    # A refusal of our key must not read as a refusal of the caller's, nor quote ours.
    if error.status in (401, 403):
        return InferenceError("The model server refuses Tracewheel's key: see Deployments.")
    if error.status == BLOCKED_ADDRESS_STATUS:
        return InferenceError(str(error))
    return error
