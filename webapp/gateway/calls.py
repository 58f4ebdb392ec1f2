"""One call through the gateway, from its request to the trace that it becomes."""

import re
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, cast

from pydantic import BaseModel
from starlette.datastructures import Headers

from learning.errors import RecordError
from learning.formats.entries import Entry, Found, Raw, Refused
from learning.formats.native import Messages, Name, read_as, read_trace
from learning.formats.request_settings import chat_fields
from learning.types import Message, text_of
from learning.types.json_values import parse_json
from webapp.deployments.serving import ServedCandidate
from webapp.traces.records import StoredCall

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-([0-9a-f]{16})-")
FAILED_TAG = "failed"


class GatewayRequest(BaseModel):
    """What the gateway reads. Every other field passes through."""

    model: str
    messages: Messages
    tools: list[dict[str, Any]] = []
    user: Name = ""
    safety_identifier: Name = ""
    metadata: dict[str, Any] = {}
    stream: bool = False
    stream_options: dict[str, Any] = {}

    @property
    def person(self) -> str:
        return self.user or self.safety_identifier


@dataclass
class GatewayCall:
    project: int
    body: dict[str, Any]
    asked: GatewayRequest
    session: str
    served: ServedCandidate
    """Who was asked last."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Fields of its `StoredCall`."""
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid.uuid4().hex}")
    began: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.monotonic)

    def note_caller(self, headers: Headers) -> None:
        if caller := _TRACEPARENT.match(headers.get("traceparent", "")):
            self.facts["thread"], self.facts["parent_span"] = caller.groups()

    def restart_clock(self) -> None:
        self.clock = time.monotonic()

    @property
    def milliseconds(self) -> int:
        return round(1000 * (time.monotonic() - self.clock))

    def halves(self, reply: dict[str, Any], error: str = "") -> list[dict[str, Any]]:
        """Of its line in the spool: our facts, and what was sent and answered."""
        served = self.served
        usage = reply.get("usage")
        usage = usage if isinstance(usage, dict) else {}
        if (cost := served.cost(usage)) is not None:
            usage = usage | {"cost": cost}
        call = self.facts | {"id": self.id, "timestamp": self.began, "error": error}
        call |= {"candidate": served.name, "adapter": served.adapter, "usage": usage}
        call |= {"model": str(reply.get("model") or "")[:200], "latency_ms": self.milliseconds}
        about = {"project": self.project, "session": self.session, "call": call}
        return [about, {"request": self.body, "response": reply}]


def entry_of(about: dict[str, Any], pair: bytes) -> Entry:
    raw = Raw("json", pair)
    try:
        return _found(about, parse_json(pair), raw)
    except (RecordError, LookupError, TypeError, AttributeError) as error:
        return Refused(f"The call {about['call']['id']} cannot be stored. {error}", raw)


def _found(about: dict[str, Any], pair: dict[str, Any], raw: Raw) -> Found:
    asked = read_as(GatewayRequest, pair["request"])
    call = read_as(StoredCall, about["call"] | {"turn": len(asked.messages)})
    first, *others = pair["response"].get("choices") or [{"message": {"content": None}}]
    trace = {
        "id": call.id,
        "messages": [*asked.messages, first["message"] | {"role": "assistant"}],
        "tools": asked.tools,
        "model": call.candidate,
        "user_id": asked.person,
        "session_id": about["session"],
        "timestamp": about["call"]["timestamp"],
        "metadata": asked.metadata,
        "warnings": [f"Only the first of {len(others) + 1} choices is shown."] if others else [],
        "tags": [FAILED_TAG] if call.error else [],
        "incomplete": bool(call.error),
    }
    record = read_trace(trace)
    record.calls = [call]
    call.request_settings = record.settings_in(chat_fields(pair["request"]))
    if call.experiment and not call.error:
        reply = cast(Message, record.messages[-1])
        functions = [it.get("function") or it for it in reply.get("tool_calls") or []]
        call.tools_called = sorted({str(function.get("name"))[:100] for function in functions})
        call.reply_length = len(text_of(reply)) + sum(
            len(str(function.get("arguments"))) for function in functions
        )
    # A failed call stands alone, so that its retry continues the conversation.
    call.key = "" if call.error else call.id
    return Found(record, raw, joins=not call.error)
