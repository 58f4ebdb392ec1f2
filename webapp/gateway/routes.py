"""The OpenAI-compatible gateway. Each call is on disk before its reply ends."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from learning.clients.inference import InferenceError
from learning.clients.openai_errors import error_body, error_response
from learning.clients.server_sent_events import DONE, event
from learning.errors import RecordError
from learning.formats.native import read_as
from learning.server.disconnects import until_disconnect
from learning.types.json_values import dump_json, parse_json, storable_text
from webapp.deployments.serving import ServedCandidate
from webapp.gateway import routing
from webapp.gateway.calls import GatewayCall, GatewayRequest
from webapp.gateway.fallback import Lineup, Upstreams, lineup_for
from webapp.gateway.recorder import Recorder
from webapp.gateway.streaming import Relay
from webapp.projects.actions import hash_key
from webapp.projects.bare_routes import NO_KEY, Refusal, bearer_of, in_database, read_body
from webapp.projects.models import masker_of

_MOST_SHADOWS = 16


class Gateway:
    def __init__(self) -> None:
        self._router = routing.Router()
        self._recorder = Recorder()
        self._upstreams = Upstreams()
        self._shadows: set[asyncio.Task[None]] = set()
        self.routes = [
            Route("/v1/chat/completions", self, methods=["POST"]),
            Route("/v1/models", self, methods=["GET"]),
            Route("/v1/models/{model}", self, methods=["GET"]),
        ]

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        self._router.start()
        self._recorder.start()
        yield
        for shadow in self._shadows:
            shadow.cancel()
        await self._upstreams.close()
        self._recorder.stop()
        self._router.stop()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = await self._respond(Request(scope, receive), send)
        except RecordError as error:
            response = error_response(400, str(error))
        except Refusal as error:
            response = error_response(error.status, str(error))
        if response:
            await response(scope, receive, send)

    async def _respond(self, request: Request, send: Send) -> Response | None:
        project, is_admin = await self._authenticate(request)
        if request.method != "POST":
            _check_model(project, request.path_params.get("model", project.name))
            model = {"id": project.name, "object": "model", "owned_by": "tracewheel"}
            described = model | {"created": project.created}
            return JSONResponse(
                described if request.path_params else {"object": "list", "data": [described]}
            )

        body = parse_json(await read_body(request))
        headers = request.headers
        asked = read_as(GatewayRequest, body)
        _check_model(project, asked.model)
        session = headers.get("x-tracewheel-session") or headers.get("x-session-id") or ""
        if len(session) > 200:
            raise Refusal(400, "A session id has at most 200 characters.")
        call = GatewayCall(project.pk, body, asked, storable_text(session), project.champion)
        if (name := headers.get("x-tracewheel-candidate")) is None:
            call.note_caller(headers)
            return await self._serve(request, send, call, lineup_for(project, call), project)
        if not is_admin:
            raise Refusal(403, "X-Tracewheel-Candidate needs a key with the scope admin.")
        lineup = Lineup([await in_database(routing.pinned, project, name)])
        return await self._serve(request, send, call, lineup, None)

    async def _authenticate(self, request: Request) -> tuple[routing.ProjectRoutes, bool]:
        table = await self._router.table()
        project, scopes = table.keys.get(hash_key(bearer_of(request)), (0, []))
        if project not in table.projects:
            raise Refusal(401, NO_KEY)
        if not {"inference", "admin"}.intersection(scopes):
            raise Refusal(403, "This needs a key with the scope inference or admin.")
        return table.projects[project], "admin" in scopes

    async def _serve(
        self,
        request: Request,
        send: Send,
        call: GatewayCall,
        lineup: Lineup,
        project: routing.ProjectRoutes | None,
    ) -> Response | None:
        """Without `project`, nothing is recorded."""
        relay = Relay(call, send)
        failure = None
        reply = dict[str, Any]()
        try:
            async with until_disconnect(request.receive):
                if call.asked.stream:
                    first, rest = await self._upstreams.stream(call, lineup)
                    async with aclosing(rest):
                        await relay.pass_on(first)
                        async for chunks in rest:
                            await relay.pass_on(chunks)
                else:
                    reply = await self._upstreams.chat(call, lineup) | {"id": call.id}
        except ClientDisconnect:
            failure = InferenceError("The caller hung up before the reply had ended.", 499)
        except InferenceError as error:
            failure = _for_the_caller(error)
            call.facts["fell_back"] |= relay.started
        if project:
            reply = relay.reply() if relay.started else reply
            self._record(project, *call.halves(reply, str(failure or "")))
            if project.shadow and not failure and len(self._shadows) < _MOST_SHADOWS:
                self._shadows.add(
                    task := asyncio.create_task(self._shadow(project, call, reply, *project.shadow))
                )
                task.add_done_callback(self._shadows.discard)
        if relay.started:
            await relay.end(event(error_body(502, str(failure))) if failure else DONE)
            return None
        if failure:
            response = error_response(failure.status, str(failure), failure.details)
            if 0 < failure.retry_after < math.inf:
                response.headers["Retry-After"] = str(math.ceil(failure.retry_after))
        else:
            response = Response(
                dump_json(reply | {"model": call.asked.model}), media_type="application/json"
            )
        response.headers["x-request-id"] = call.id
        return response

    async def _shadow(
        self,
        project: routing.ProjectRoutes,
        call: GatewayCall,
        reply: dict[str, Any],
        release: int,
        challenger: ServedCandidate,
    ) -> None:
        """The challenger's reply is only stored."""
        case: dict[str, Any] = {"id": call.id, "messages": call.asked.messages}
        case["champion"] = _side(call, reply)
        whole = {
            name: it for name, it in call.body.items() if name not in ("stream", "stream_options")
        }
        again = replace(call, body=whole, facts={})
        again.restart_clock()
        try:
            case["challenger"] = _side(
                again, await self._upstreams.chat(again, Lineup([challenger]))
            )
        except InferenceError as error:
            case["error"] = str(_for_the_caller(error))
        self._record(project, {"project": call.project, "shadow": release}, case)

    def _record(self, project: routing.ProjectRoutes, *halves: dict[str, Any]) -> None:
        if project.masked:
            halves = tuple(map(masker_of(project.pk, project.masked).value, halves))
        # JSON holds no bare tab.
        self._recorder.record(b"\t".join(map(dump_json, halves)))


def _side(call: GatewayCall, reply: dict[str, Any]) -> dict[str, Any]:
    message = (reply.get("choices") or [{}])[0].get("message", {})
    return {"message": message, "latency_ms": call.milliseconds}


def _check_model(project: routing.ProjectRoutes, model: str) -> None:
    if model != project.name:
        raise Refusal(404, f"This key's model is {project.name}, not {model}.")


def _for_the_caller(error: InferenceError) -> InferenceError:
    """A refusal of our key must not read as a refusal of the caller's, nor quote ours."""
    if error.status in (401, 403):
        return InferenceError("The model server refuses Tracewheel's key: see Deployments.")
    return InferenceError(str(error)) if error.status == 421 else error
