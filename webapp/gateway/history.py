"""Serves `previous_response_id` from the stored call, so that any process and candidate can."""

from dataclasses import dataclass

from django.conf import settings
from starlette.concurrency import run_in_threadpool

from learning.clients.inference import InferenceError
from learning.formats.parts import Json, tool_call
from learning.types.json_values import parse_json
from webapp.core import spool
from webapp.gateway.apis.blocks import blocks_of
from webapp.gateway.apis.protocol import Translation
from webapp.gateway.apis.requests import AssistantTurn
from webapp.gateway.apis.responses import Responses
from webapp.gateway.routing import ProjectRoutes
from webapp.projects.models import Project
from webapp.projects.starlette_routes import Refusal, in_database
from webapp.traces.lookups import find_trace

_REMEDY = "Send the whole conversation as the input."
_BACKLOG_SECONDS = 2


class UnknownResponse(Refusal):
    """The request continues a response that is not stored."""

    details = {"code": "previous_response_not_found", "param": "previous_response_id"}


@dataclass(frozen=True)
class EarlierCall:
    messages: list[Json]
    """Its conversation up to and with its reply, but without its `instructions`."""
    user: str
    session: str
    size: int
    """The bytes of its record."""

    def continued_by(self, translation: Translation) -> Json:
        """Return the request with this conversation between its instructions and its input."""
        chat = translation.chat
        start = 1 if translation.has_instructions else 0
        messages = [*chat["messages"][:start], *self.messages, *chat["messages"][start:]]
        # The user decides the arm of a live test, and whose erasure reaches the call.
        user = {"user": self.user} if self.user else {}
        return user | chat | {"messages": messages}


async def find_earlier_call(project: ProjectRoutes, call_id: str, new_bytes: int) -> EarlierCall:
    """Return the call that a request of so many bytes continues, or raise `Refusal`."""
    if project.masked:
        raise Refusal(
            400,
            "previous_response_id: this project masks personal data, so the model would get "
            f"pseudonyms in place of the earlier text. {_REMEDY}",
        )

    earlier = await in_database(_read_call, project.pk, call_id)
    if earlier is None:
        await run_in_threadpool(spool.wait_for_earlier_calls)
        earlier = await in_database(_read_call, project.pk, call_id)
    if earlier is None:
        if await run_in_threadpool(spool.longest_backlog_seconds) > _BACKLOG_SECONDS:
            raise Refusal(503, f"The response {call_id} may not be stored yet: try again.")
        raise UnknownResponse(
            400,
            f"previous_response_id: this project has no response {call_id}. It may have failed, "
            f"or have been deleted. {_REMEDY}",
        )

    limit: int = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if earlier.size + new_bytes > limit:
        raise Refusal(413, f"With its earlier turns, the request is larger than {limit >> 20} MB.")
    return earlier


def _read_call(project_id: int, call_id: str) -> EarlierCall | None:
    project = Project.objects.filter(pk=project_id).first()
    trace = find_trace(project, call_id)[0] if project else None
    if trace is None or not trace.calls.filter(reply_id=call_id, error="").exists():
        return None

    # A joined trace does not say which system message was the call's `instructions`.
    for original in trace.originals.filter(key=call_id, format="json"):
        record = original.raw.data
        match parse_json(record):
            case {
                "translated": {"from": Responses.path, "has_instructions": has_instructions},
                "request": {"messages": list(messages)} as request,
                "response": dict(response),
            } if reply := _as_if_sent_back(response):
                earlier_messages = messages[1:] if has_instructions else messages
                return EarlierCall(
                    messages=[*earlier_messages, reply],
                    user=request.get("user", ""),
                    session=trace.session_id,
                    size=len(record),
                )
    return None


def _as_if_sent_back(response: Json) -> Json | None:
    """Return a reply as the message that its output would give, if a caller sent that as input."""
    try:
        blocks = blocks_of(response)
    except InferenceError:
        return None

    turn = AssistantTurn()
    for block in blocks:
        match block.kind:
            case "call":
                turn.calls.append(tool_call(block.call_id, block.name, block.text))
            case "reasoning":
                turn.reasoning = block.text
            case "text":
                turn.text = block.text
            case "refusal":
                turn.refusal = block.text
    return turn.as_message()
