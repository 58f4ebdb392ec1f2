"""Tells the spans that are model calls, and reads what all conventions say about them."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.entries import Raw
from learning.formats.errors import reading
from learning.formats.native import UNNAMED_CALL, TraceRecord
from learning.formats.otlp import genai, openinference, openllmetry
from learning.formats.otlp.parameters import parameters_of
from learning.formats.otlp.spans import Span, attributes_of, event_of, span_of
from learning.formats.parts import Json, first, tool_definition
from learning.types import digest
from learning.types.json_values import storable_text, unwrap

_EPOCH = datetime.fromtimestamp(0, UTC)
_OPERATIONS = ("chat", "text_completion", "generate_content", "completion")
_TRACELOOP = "traceloop.association.properties."
_USER = ("user.id", "enduser.id", "langfuse.user.id", f"{_TRACELOOP}user_id", "llm.user")
_SESSION = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    f"{_TRACELOOP}session_id",
)
_MODEL = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
_PREVIOUS = ("gen_ai.request.previous_response.id", "openai.request.previous_response_id")
_USAGE = {
    "prompt_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
    ),
    "completion_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
    ),
    "cost": ("operation.cost", "llm.cost.total"),
}
_METADATA = ("service.name", "deployment.environment.name", "gen_ai.agent.name")


def is_model_call(span: Span) -> bool:
    attributes = span.attributes
    if (kind := attributes.get("openinference.span.kind")) is not None:
        return str(kind).upper() == "LLM"
    if (operation := first(attributes, "gen_ai.operation.name", "llm.request.type")) is not None:
        return operation in _OPERATIONS
    marks = ("gen_ai.output.messages", "gen_ai.completion.0.", "llm.output_messages.")
    return any(name.startswith(marks) for name in attributes) or any(
        event.name in (*genai.MESSAGE_EVENTS, genai.DETAILS_EVENT) for event in span.events
    )


def people_of(span: Span) -> tuple[str, str]:
    """The user and the session."""
    found = (first(span.attributes, *it) or first(span.resource, *it) for it in (_USER, _SESSION))
    user, session = (storable_text(str(value or ""))[:200] for value in found)
    return user, session


def read_span(span: Span) -> TraceRecord | None:
    """None if the span holds no reply."""
    with reading("an LLM span"):
        for event in span.events:
            if event.name == genai.DETAILS_EVENT:
                span.attributes = event.attributes | span.attributes
        call = genai.read(span) or openllmetry.read(span) or openinference.read(span)
        if call is None and span.error is not None:
            cause = span.error[:300] or span.attributes.get("error.type") or "no cause was given"
            raise RecordError(f"The call failed, so there is no reply: {cause}")
        if call is None:
            return None
        call.incomplete |= span.error is not None
        return _record(span, call)


def assemble(fragments: Iterable[Raw]) -> tuple[TraceRecord, bool]:
    """A call from its span and log events, and whether they held its messages."""
    span = None
    logged = []
    for raw in fragments:
        if raw.format == "otlp-span":
            spans = ResourceSpans.FromString(raw.data)
            span = span_of(spans.scope_spans[0].spans[0], attributes_of(spans.resource.attributes))
        else:
            logged.append(span_of_event(ResourceLogs.FromString(raw.data)))
    logged.sort(key=lambda it: it.start)
    events = [it.events[0] for it in logged]
    span = span or logged[0]
    span.events = events or span.events
    if record := read_span(span):
        return record, True
    with reading("an LLM span"):
        return _record(span, ApiCall([{"role": "assistant"}], incomplete=True)), False


def span_of_event(logs: ResourceLogs) -> Span:
    log = logs.scope_logs[0].log_records[0]
    event = event_of(log)
    resource = attributes_of(logs.resource.attributes)
    span_id = log.span_id.hex() or digest([event.time, event.attributes])[:16]
    return Span(log.trace_id.hex(), span_id, {}, resource, [event], start=event.time)


def _record(span: Span, call: ApiCall) -> TraceRecord:
    attributes = span.attributes
    counts = {name: first(attributes, *names) for name, names in _USAGE.items()}
    user, session = people_of(span)
    stateful = attributes.get("openai.api.type") == "responses" or (
        str(attributes.get("gen_ai.response.id")).startswith("resp_")
    )
    facts = {
        "key": span.key,
        "names_trace": True,
        "id": attributes.get("gen_ai.response.id"),
        "model": first(attributes, *_MODEL),
        "usage": call.usage | {name: n for name, n in counts.items() if n is not None},
        "timestamp": _EPOCH + timedelta(microseconds=span.start // 1000) if span.start else None,
        "latency_ms": max(0, span.end - span.start) // 10**6 if span.start and span.end else None,
        "thread": span.thread,
        "span": span.id,
        "parent_span": span.parent,
        "follows": first(attributes, *_PREVIOUS)
        or call.follows
        or (stateful and UNNAMED_CALL)
        or "",
    }
    tools, tags = (unwrap(attributes.get(name)) for name in ("gen_ai.tool.definitions", "tag.tags"))
    if isinstance(tools, str):
        tools = None
        call.warnings.append("The tool definitions were cut off.")
    trace = {
        "tools": [tool_definition(tool) for tool in tools or []],
        "user_id": user,
        "session_id": session,
        "tags": [tags] if isinstance(tags, str) else tags,
        "metadata": _metadata(span),
    }
    call.requests += parameters_of(attributes)
    return call.record(facts, trace)


def _metadata(span: Span) -> Json:
    known = span.resource | span.attributes
    metadata = {name: known[name] for name in _METADATA if name in known}
    for name, value in span.attributes.items():
        if name.startswith(_TRACELOOP) and name not in _USER + _SESSION:
            metadata[name.removeprefix(_TRACELOOP)] = value
    own = unwrap(span.attributes.get("metadata"))
    return metadata | own if isinstance(own, dict) else metadata
