"""What the gateway needs of an API, and OpenAI's Chat Completions, which needs no translation."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from starlette.requests import Request
from starlette.responses import Response

from learning.clients.openai_errors import error_body, error_response
from learning.clients.server_sent_events import DONE_EVENT, encode_event
from learning.formats.parts import Json
from webapp.projects.starlette_routes import bearer_of


@dataclass
class Translation:
    """A caller's request, as a chat request."""

    chat: Json
    ignored: set[str] = field(default_factory=set)
    """The caller's fields that were accepted, and have no effect."""
    previous_id: str = ""
    """The reply whose conversation the request continues, without repeating it."""
    has_instructions: bool = False
    """Whether the first message is for this call only, and not for one that continues it."""


class ReplyWriter(Protocol):
    """Writes one call's chat completion, or its chunks, in the caller's API."""

    def checked(self, reply: Json) -> Json:
        """Return a reply as it is to be recorded. Raise `InferenceError` if it cannot be sent."""

    def whole(self, reply: Json) -> Json:
        """Return the body of a response that is not streamed."""

    def events(self, chunks: list[Json]) -> bytes:
        """Return the events for a stream's next chunks."""

    def last_events(self, reply: Json) -> bytes:
        """Return the events that end a stream, given all that its chunks add up to."""

    def error_events(self, status: int, message: str) -> bytes:
        """Return the events that end a stream that has failed."""


class Api:
    """OpenAI's Chat Completions. The other APIs override what differs."""

    path = "/v1/chat/completions"
    id_prefix = "chatcmpl-"
    request_id_header = "x-request-id"
    is_translated = False

    def key_of(self, request: Request) -> str:
        return bearer_of(request)

    def translate(self, body: Any) -> Translation:
        """Return the chat request for a body. Raise `RecordError` for what cannot be served."""
        return Translation(body)

    def writer(self, call_id: str, body: Json) -> ReplyWriter:
        return _ChatWriter(call_id, body)

    def error_response(self, status: int, message: str, details: Json | None = None) -> Response:
        return error_response(status, message, details)

    def model_entry(self, name: str, created: int) -> Json:
        return {"id": name, "object": "model", "owned_by": "tracewheel", "created": created}

    def model_list(self, entry: Json) -> Json:
        return {"object": "list", "data": [entry]}


class _ChatWriter:
    """Passes a reply on under the call's own id, and the model name that the caller gave."""

    def __init__(self, call_id: str, body: Json) -> None:
        self._overrides = {"id": call_id, "model": body["model"]}
        self._wants_usage = (body.get("stream_options") or {}).get("include_usage")

    def checked(self, reply: Json) -> Json:
        return reply

    def whole(self, reply: Json) -> Json:
        return reply | self._overrides

    def events(self, chunks: list[Json]) -> bytes:
        # Usage is always asked for, but a client that did not expects a choice in every chunk.
        wanted = [chunk for chunk in chunks if self._wants_usage or chunk["choices"]]
        return b"".join([encode_event(chunk | self._overrides) for chunk in wanted])

    def last_events(self, reply: Json) -> bytes:
        return DONE_EVENT

    def error_events(self, status: int, message: str) -> bytes:
        return encode_event(error_body(status, message))
