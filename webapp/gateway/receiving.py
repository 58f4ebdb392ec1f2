"""Reads a caller's request, in any of the gateway's APIs, as a call."""

from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request

from learning.formats.validation import read_as
from learning.types.json_values import parse_request, storable_text
from webapp.gateway.apis.protocol import Api, Translation
from webapp.gateway.calls import GatewayCall, GatewayRequest, new_call_id
from webapp.gateway.history import find_earlier_call
from webapp.gateway.routing import ProjectRoutes
from webapp.projects.starlette_routes import Refusal, read_body

_MAX_SESSION_ID_LENGTH = 200
_MAX_QUOTED_MODEL = 200
_LARGE_BODY_BYTES = 256 << 10


async def receive_call(request: Request, api: Api, project: ProjectRoutes) -> GatewayCall:
    """Return the call. Raise `RecordError` or `Refusal` if the request cannot be served."""
    content = await read_body(request)
    size = len(content)
    session = _session_of(request)
    # Other calls go on while a large one is read.
    if size < _LARGE_BODY_BYTES:
        body, translation = _translate(api, content)
    else:
        body, translation = await run_in_threadpool(_translate, api, content)

    if translation.previous_id:
        earlier = await find_earlier_call(project, translation.previous_id, size)
        translation.chat = earlier.continued_by(translation)
        session = session or earlier.session
        size += earlier.size

    if size < _LARGE_BODY_BYTES:
        chat_request = read_as(GatewayRequest, translation.chat)
    else:
        chat_request = await run_in_threadpool(read_as, GatewayRequest, translation.chat)
    check_model(project, chat_request.model)

    call_id = new_call_id(api)
    return GatewayCall(
        id=call_id,
        project_id=project.pk,
        api=api,
        writer=api.writer(call_id, body),
        translation=translation,
        body=translation.chat,
        request=chat_request,
        session=session,
        served=project.champion,
    )


def check_model(project: ProjectRoutes, model: str) -> None:
    if model != project.name:
        raise Refusal(404, f"This key's model is {project.name}, not {model[:_MAX_QUOTED_MODEL]}.")


def _translate(api: Api, content: bytes) -> tuple[Any, Translation]:
    body = parse_request(content)
    return body, api.translate(body)


def _session_of(request: Request) -> str:
    headers = request.headers
    session = headers.get("x-tracewheel-session") or headers.get("x-session-id") or ""
    if len(session) > _MAX_SESSION_ID_LENGTH:
        raise Refusal(400, f"A session id has at most {_MAX_SESSION_ID_LENGTH} characters.")
    return storable_text(session)
