"""One call through the gateway, from its request to the trace that it becomes."""

import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict, cast

from pydantic import BaseModel, FailFast
from starlette.datastructures import Headers

from learning.errors import RecordError
from learning.formats.entries import Entry, RawRecord, RefusedEntry, TraceEntry
from learning.formats.native import Messages, Name, read_trace
from learning.formats.request_settings import chat_fields
from learning.formats.validation import read_as
from learning.types import Message, text_of
from learning.types.json_values import parse_json
from webapp.deployments.serving import ServedCandidate
from webapp.gateway.apis.protocol import Api, ReplyWriter, Translation
from webapp.traces.records import StoredCall

FAILED_TAG = "failed"

# W3C's header holds a version, a trace id that is not all zeros, and the caller's span id.
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-")
_MAX_MODEL_NAME_LENGTH = 200
_MAX_TOOL_NAME_LENGTH = 100
_NO_CHOICE = {"message": {"content": None}}


class GatewayRequest(BaseModel):
    """The fields of a chat request that the gateway reads. Every other field passes through."""

    model: str
    messages: Messages
    tools: Annotated[list[dict[str, Any]], FailFast()] = []
    user: Name = ""
    safety_identifier: Name = ""
    metadata: dict[str, Any] = {}
    stream: bool = False
    stream_options: dict[str, Any] = {}

    @property
    def user_id(self) -> str:
        return self.user or self.safety_identifier


class RoutingFacts(TypedDict, total=False):
    """The fields of a `StoredCall` that the gateway learns while it routes the call."""

    thread: str
    parent_span: str
    experiment: int
    holdback: bool
    arm: str
    unit: str
    evidence_source: str
    fell_back: bool


def new_call_id(api: Api) -> str:
    return api.id_prefix + uuid.uuid4().hex


@dataclass
class GatewayCall:
    """A call that is being answered."""

    id: str
    project_id: int
    api: Api
    writer: ReplyWriter
    translation: Translation
    body: dict[str, Any]
    """The chat request as it was sent, or as it was translated."""
    request: GatewayRequest
    session: str
    served: ServedCandidate
    """The candidate that was asked last."""
    facts: RoutingFacts = field(default_factory=RoutingFacts)
    reply_logprob: float | None = None
    timestamp: float = field(default_factory=time.time)
    clock_start: float = field(default_factory=time.monotonic)

    def note_traceparent(self, headers: Headers) -> None:
        """Note the caller's OpenTelemetry span, by which its own trace of this call is joined."""
        if match := _TRACEPARENT.match(headers.get("traceparent", "")):
            self.facts["thread"] = match[1]
            self.facts["parent_span"] = match[2]

    def restart_clock(self) -> None:
        self.clock_start = time.monotonic()

    @property
    def latency_ms(self) -> int:
        return round(1000 * (time.monotonic() - self.clock_start))

    @property
    def response_headers(self) -> dict[str, str]:
        headers = {self.api.request_id_header: self.id}
        if self.translation.ignored:
            headers["x-tracewheel-ignored"] = ", ".join(sorted(self.translation.ignored))
        return headers

    def spool_payload(self, reply: dict[str, Any]) -> dict[str, Any]:
        """Return the second half of the call's line in the spool, which becomes its raw record."""
        payload = {"request": self.body, "response": reply}
        if self.api.is_translated:
            has_instructions = self.translation.has_instructions
            payload["translated"] = {"from": self.api.path, "has_instructions": has_instructions}
        return payload

    def spool_header(self, reply: dict[str, Any], error: str) -> dict[str, Any]:
        """Return the first half of the call's line in the spool: what only the gateway knows."""
        usage = reply.get("usage")
        if not isinstance(usage, dict):
            usage = {}
        cost = self.served.cost(usage)
        if cost is not None:
            usage = usage | {"cost": cost}
        if self.reply_logprob is not None:
            usage = usage | {"reply_logprob": self.reply_logprob}

        model = str(reply.get("model") or "")
        stored_call = {
            **self.facts,
            "id": self.id,
            "timestamp": self.timestamp,
            "error": error,
            "candidate": self.served.name,
            "adapter": self.served.adapter,
            "usage": usage,
            "model": model[:_MAX_MODEL_NAME_LENGTH],
            "latency_ms": self.latency_ms,
        }
        return {"project": self.project_id, "session": self.session, "call": stored_call}


def read_spooled_call(header: dict[str, Any], payload: bytes) -> Entry:
    """Read a spooled call for ingest. `payload` is the JSON of its request and its response."""
    raw = RawRecord("json", payload)
    try:
        return _read_call(header, parse_json(payload), raw)
    except (RecordError, LookupError, TypeError, AttributeError) as error:
        call_id = header["call"]["id"]
        return RefusedEntry(f"The call {call_id} cannot be stored. {error}", raw)


def _read_call(header: dict[str, Any], payload: dict[str, Any], raw: RawRecord) -> TraceEntry:
    request = read_as(GatewayRequest, payload["request"])
    call = read_as(StoredCall, header["call"] | {"turn": len(request.messages)})
    failed = bool(call.error)
    if payload["response"].get("cut_off"):
        call.incomplete = True

    choices = payload["response"].get("choices") or [_NO_CHOICE]
    reply = choices[0]["message"] | {"role": "assistant"}
    warnings = []
    if len(choices) > 1:
        warnings.append(f"Only the first of {len(choices)} choices is shown.")

    trace = {
        "id": call.id,
        "messages": [*request.messages, reply],
        "tools": request.tools,
        "model": call.candidate,
        "user_id": request.user_id,
        "session_id": header["session"],
        "timestamp": header["call"]["timestamp"],
        "metadata": request.metadata,
        "warnings": warnings,
        "tags": [FAILED_TAG] if failed else [],
        "incomplete": failed or call.incomplete,
    }
    record = read_trace(trace)
    record.calls = [call]
    call.request_settings = record.settings_in(chat_fields(payload["request"]))
    if call.experiment and not failed:
        _note_reply_shape(call, cast(Message, record.messages[-1]))

    # A failed call stands alone, so that its retry continues the conversation.
    call.key = "" if failed else call.id
    return TraceEntry(record, raw, should_join=not failed)


def _note_reply_shape(call: StoredCall, reply: Message) -> None:
    """Note the reply's length and the tools that it calls, which a live test compares by arm."""
    names = set()
    length = len(text_of(reply))
    for tool_call in reply.get("tool_calls") or []:
        function = tool_call.get("function") or tool_call
        name = str(function.get("name"))
        names.add(name[:_MAX_TOOL_NAME_LENGTH])
        length += len(str(function.get("arguments")))

    call.tools_called = sorted(names)
    call.reply_length = length
