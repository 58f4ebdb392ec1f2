"""Tells the spans that are model calls, and reads what all conventions say about them."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from opentelemetry.proto.logs.v1.logs_pb2 import ResourceLogs
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.entries import RawRecord
from learning.formats.errors import MAX_QUOTED_CAUSE, reading
from learning.formats.native import MAX_NAME_LENGTH, UNNAMED_CALL, TraceRecord
from learning.formats.otlp import genai, openinference, openllmetry, vercel
from learning.formats.otlp.parameters import parameters_of
from learning.formats.otlp.spans import Span, attributes_of, span_of, span_of_event
from learning.formats.parts import Json, first_present, only_keys
from learning.formats.tools import tool_definitions
from learning.types.json_values import parse_if_json, storable_text

_EPOCH = datetime.fromtimestamp(0, UTC)
_NANOSECONDS_PER_MICROSECOND = 1000
_NANOSECONDS_PER_MILLISECOND = 1_000_000

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "completion")
_OUTPUT_PREFIXES = ("gen_ai.output.messages", "gen_ai.completion.0.", "llm.output_messages.")
_TRACELOOP_PREFIX = "traceloop.association.properties."

# The attributes in which the conventions give each fact. The first that a span has is used.
_USER_ATTRIBUTES = (
    "user.id",
    "enduser.id",
    "langfuse.user.id",
    f"{_TRACELOOP_PREFIX}user_id",
    "llm.user",
    f"{vercel.METADATA_PREFIX}userId",
    f"{vercel.METADATA_PREFIX}user_id",
)
_SESSION_ATTRIBUTES = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    f"{_TRACELOOP_PREFIX}session_id",
    f"{vercel.METADATA_PREFIX}sessionId",
    f"{vercel.METADATA_PREFIX}session_id",
)
_MODEL_ATTRIBUTES = (
    "gen_ai.response.model",
    "llm.model_name",
    "gen_ai.request.model",
    "ai.model.id",
)
_PREVIOUS_REPLY_ATTRIBUTES = (
    "gen_ai.request.previous_response.id",
    "openai.request.previous_response_id",
)
_FINISH_REASON_ATTRIBUTES = (
    "gen_ai.response.finish_reasons",
    "gen_ai.completion.0.finish_reason",
    "llm.finish_reason",
    "ai.response.finishReason",
)
_USAGE_ATTRIBUTES = {
    "prompt_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
    ),
    "completion_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    "cost": ("operation.cost", "llm.cost.total"),
}
_METADATA_ATTRIBUTES = ("service.name", "deployment.environment.name", "gen_ai.agent.name")
_METADATA_PREFIXES = (_TRACELOOP_PREFIX, vercel.METADATA_PREFIX)
_ID_ATTRIBUTES = _USER_ATTRIBUTES + _SESSION_ATTRIBUTES


def is_model_call(span: Span) -> bool:
    """Tell whether a span is a call to an LLM, by the kind that it states or else by its output."""
    attributes = span.attributes
    kind = attributes.get("openinference.span.kind")
    if kind is not None:
        return str(kind).upper() == "LLM"

    if "ai.operationId" in attributes:
        return vercel.is_model_call(attributes)

    operation = first_present(attributes, "gen_ai.operation.name", "llm.request.type")
    if operation is not None:
        return str(operation).strip().lower() in _MODEL_OPERATIONS

    if any(name.startswith(_OUTPUT_PREFIXES) for name in attributes):
        return True
    return any(event.name in genai.EVENT_NAMES for event in span.events)


def user_and_session_of(span: Span) -> tuple[str, str]:
    """Return the ids of the user and of the session. Either may be empty."""
    return _id_in(span, _USER_ATTRIBUTES), _id_in(span, _SESSION_ATTRIBUTES)


def _id_in(span: Span, names: tuple[str, ...]) -> str:
    """Return an id from the span's own attributes, or else from those of its process."""
    for attributes in (span.attributes, span.resource):
        if value := first_present(attributes, *names):
            return storable_text(str(value))[:MAX_NAME_LENGTH]
    return ""


def read_span(span: Span) -> TraceRecord | None:
    """Read a model call in any of the conventions. Return None if the span holds no reply."""
    with reading("an LLM span"):
        for event in span.events:
            if event.name == genai.DETAILS_EVENT:
                span.attributes = event.attributes | span.attributes

        call = (
            genai.read(span)
            or vercel.read(span)
            or openllmetry.read(span)
            or openinference.read(span)
        )
        if span.error is not None:
            if call is None:
                cause = span.error[:MAX_QUOTED_CAUSE] or span.attributes.get("error.type")
                cause = cause or "no cause was given"
                raise RecordError(f"The call failed, so there is no reply: {cause}")
            call.incomplete = True

        if call is None:
            return None
        call.mark_if_filtered(_finish_reason_of(span))
        return _record_of(span, call)


def _finish_reason_of(span: Span) -> Any:
    """Return the first choice's finish reason, if the span's attributes give one."""
    reason = parse_if_json(first_present(span.attributes, *_FINISH_REASON_ATTRIBUTES))
    return reason[0] if isinstance(reason, list) and reason else reason


def assemble(fragments: Iterable[RawRecord]) -> tuple[TraceRecord, bool]:
    """Build a call from its span and log events, and say whether they held its messages.

    If they did not, the record has one empty reply in their place.
    """
    span = None
    event_spans = []
    for raw in fragments:
        if raw.format == "otlp-span":
            resource_spans = ResourceSpans.FromString(raw.data)
            resource = attributes_of(resource_spans.resource.attributes)
            span = span_of(resource_spans.scope_spans[0].spans[0], resource)
        else:
            event_spans.append(span_of_event(ResourceLogs.FromString(raw.data)))

    event_spans.sort(key=lambda event_span: event_span.start)
    if span is None:
        span = event_spans[0]
    if event_spans:
        span.events = [event_span.events[0] for event_span in event_spans]

    if record := read_span(span):
        return record, True
    with reading("an LLM span"):
        empty_call = ApiCall(messages=[{"role": "assistant"}], incomplete=True)
        return _record_of(span, empty_call), False


def _record_of(span: Span, call: ApiCall) -> TraceRecord:
    """Add what the span says around a call to the messages that a convention has read."""
    attributes = span.attributes
    call_fields = {
        "key": span.key,
        "names_trace": True,
        "id": attributes.get("gen_ai.response.id"),
        "model": first_present(attributes, *_MODEL_ATTRIBUTES),
        "usage": call.usage | _usage_in(attributes),
        "timestamp": _timestamp_of(span),
        "latency_ms": _latency_ms(span),
        "thread": span.thread,
        "span": span.id,
        "parent_span": span.parent,
        "follows": _previous_reply_id(attributes, call),
    }

    tools = parse_if_json(first_present(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"))
    if _are_cut_off(tools):
        tools = None
        call.warnings.append("The tool definitions were cut off.")
    tags = parse_if_json(attributes.get("tag.tags"))
    if isinstance(tags, str):
        tags = [tags]

    user_id, session_id = user_and_session_of(span)
    trace_fields = {
        "tools": tool_definitions(tools),
        "user_id": user_id,
        "session_id": session_id,
        "tags": tags,
        "metadata": _metadata_of(span),
    }
    call.requests += parameters_of(attributes)
    return call.to_record(call_fields, trace_fields)


def _are_cut_off(tools: Any) -> bool:
    """Tell whether tool definitions are JSON text that does not parse, as a whole or one by one."""
    definitions = tools if isinstance(tools, list) else [tools]
    return any(isinstance(parse_if_json(tool), str) for tool in definitions)


def _usage_in(attributes: Json) -> Json:
    usage = {}
    for name, attribute_names in _USAGE_ATTRIBUTES.items():
        count = first_present(attributes, *attribute_names)
        if count is not None:
            usage[name] = count
    return usage


def _timestamp_of(span: Span) -> datetime | None:
    if not span.start:
        return None
    return _EPOCH + timedelta(microseconds=span.start // _NANOSECONDS_PER_MICROSECOND)


def _latency_ms(span: Span) -> int | None:
    if not (span.start and span.end):
        return None
    return max(0, span.end - span.start) // _NANOSECONDS_PER_MILLISECOND


def _previous_reply_id(attributes: Json, call: ApiCall) -> Any:
    """Return the reply that the call follows, for the `follows` of its record."""
    reply_id = first_present(attributes, *_PREVIOUS_REPLY_ATTRIBUTES) or call.follows
    if reply_id:
        return reply_id

    # Any call to the Responses API may follow another, and not all instrumentation says which.
    response_id = str(attributes.get("gen_ai.response.id"))
    if attributes.get("openai.api.type") == "responses" or response_id.startswith("resp_"):
        return UNNAMED_CALL
    return ""


def _metadata_of(span: Span) -> Json:
    """Return the service's names, the SDK's properties, and the span's own metadata."""
    attributes = span.resource | span.attributes
    metadata = only_keys(attributes, _METADATA_ATTRIBUTES)

    for name, value in span.attributes.items():
        if not name.startswith(_METADATA_PREFIXES) or name in _ID_ATTRIBUTES:
            continue
        for prefix in _METADATA_PREFIXES:
            if name.startswith(prefix):
                metadata[name.removeprefix(prefix)] = value

    sent_metadata = parse_if_json(span.attributes.get("metadata"))
    if isinstance(sent_metadata, dict):
        metadata |= sent_metadata
    return metadata
