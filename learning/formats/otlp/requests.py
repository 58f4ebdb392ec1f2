"""Reads OTLP export requests, in protobuf or JSON, into one entry for each span or log record."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData, ResourceLogs, ScopeLogs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, TracesData

from learning.errors import RecordError, UserError
from learning.formats.entries import (
    ContextEntry,
    Entry,
    FragmentEntry,
    IgnoredEntry,
    RawRecord,
    RefusedEntry,
    TraceEntry,
)
from learning.formats.errors import MAX_QUOTED_CAUSE, reading
from learning.formats.otlp import genai
from learning.formats.otlp.calls import is_model_call, read_span, user_and_session_of
from learning.formats.otlp.json_ids import with_base64_ids, with_hex_ids
from learning.formats.otlp.protobuf_size import has_more_fields
from learning.formats.otlp.spans import attributes_of, span_of, span_of_event
from learning.formats.parts import Json, first_present
from learning.formats.text import MAX_RECORD, TOO_LARGE
from learning.types.json_size import MAX_OTLP_VALUES
from learning.types.json_values import as_text, storable

Signal = Literal["traces", "logs"]

_Message = TypeVar("_Message", bound=Message)
_MAX_FILE = 64 << 20
_MAX_HEX_ID_LENGTH = 32
# A key is two ids with a hyphen between them.
_MAX_KEY_LENGTH = 2 * _MAX_HEX_ID_LENGTH + 1
# A request's first field and its length, then a resource or a scope, then a control byte.
_PROTOBUF = re.compile(rb"\n[\x80-\xff]{1,4}[\x01-\x7f][\n\x12].{0,8}[\x00-\x08\n\x12]", re.DOTALL)


def is_protobuf(head: bytes) -> bool:
    """Tell by a file's first bytes whether it is an OTLP request in protobuf."""
    return _PROTOBUF.match(head) is not None


def read_protobuf(body: bytes, signal: Signal) -> Iterator[Entry]:
    """Read a request in protobuf, or raise a UserError if it cannot be decoded."""
    _check_field_count(body, LogsData if signal == "logs" else TracesData)
    try:
        if signal == "logs":
            return _read_logs(LogsData.FromString(body))
        return _read_traces(TracesData.FromString(body))
    except DecodeError as error:
        raise UserError(f"The body is not an OTLP request of {signal} in protobuf.") from error


def read_protobuf_file(stream: "io.BufferedReader") -> Iterator[Entry]:
    """Read a request in protobuf from a file, which does not say if it holds traces or logs."""
    body = stream.read(_MAX_FILE + 1)
    if len(body) > _MAX_FILE:
        raise UserError(f"An OTLP request can be {_MAX_FILE >> 20} MB at most.")

    _check_field_count(body, TracesData)
    with suppress(DecodeError):
        request = TracesData.FromString(body)
        # Logs may decode as traces too, but only spans have a trace id in their first field.
        if _has_trace_id(request):
            return _read_traces(request)
    return read_protobuf(body, "logs")


def _check_field_count(body: bytes, kind: type[TracesData | LogsData]) -> None:
    if has_more_fields(body, kind.DESCRIPTOR, MAX_OTLP_VALUES):
        raise UserError(f"It holds more than {MAX_OTLP_VALUES:,} values: send it in parts.")


def read_json_request(request: Json) -> Iterator[Entry]:
    """Read a request in JSON. Spans are parsed one by one, so a malformed one costs no other."""
    with reading("an OTLP request"):
        for resource_spans in _listed(request, "resourceSpans", "resource_spans"):
            resource = _parse(resource_spans.get("resource") or {}, Resource())
            for scope_spans in _listed(resource_spans, "scopeSpans", "scope_spans"):
                scope = _parse(scope_spans.get("scope") or {}, InstrumentationScope())
                for span in _listed(scope_spans, "spans"):
                    yield _read_json_item(span, Span(), resource, scope)

        for resource_logs in _listed(request, "resourceLogs", "resource_logs"):
            resource = _parse(resource_logs.get("resource") or {}, Resource())
            for scope_logs in _listed(resource_logs, "scopeLogs", "scope_logs"):
                scope = _parse(scope_logs.get("scope") or {}, InstrumentationScope())
                for log in _listed(scope_logs, "logRecords", "log_records"):
                    yield _read_json_item(log, LogRecord(), resource, scope)


def raw_as_json(raw: RawRecord) -> Json:
    """Return a stored span or event as a request in JSON that holds it alone."""
    request: TracesData | LogsData
    if raw.format == "otlp-span":
        request = TracesData(resource_spans=[ResourceSpans.FromString(raw.data)])
    else:
        request = LogsData(resource_logs=[ResourceLogs.FromString(raw.data)])
    fields = json_format.MessageToDict(request, use_integers_for_enums=True)
    return dict(with_hex_ids(fields))


def _listed(fields: Json, *spellings: str) -> Any:
    return first_present(fields, *spellings) or []


def _read_json_item(
    item: Any,
    message: Span | LogRecord,
    resource: Resource,
    scope: InstrumentationScope,
) -> Entry:
    """Parse a span or a log record into the empty `message`, and read it."""
    try:
        with reading("an OTLP span or log record"):
            _parse(with_base64_ids(item), message)
    except RecordError as error:
        raw = RawRecord("json", as_text(item).encode(errors="backslashreplace"))
        return RefusedEntry(str(error), raw)

    if isinstance(message, LogRecord):
        return _read_log_record(message, resource, scope)
    return _read_span(message, resource, scope, attributes_of(resource.attributes))


def _parse(fields: Json, message: _Message) -> _Message:
    """Fill an empty protobuf message from JSON."""
    fields = storable(fields, warnings=set())
    try:
        return json_format.ParseDict(fields, message, ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise RecordError(f"It is not valid OTLP: {str(error)[:MAX_QUOTED_CAUSE]}") from error


def _has_trace_id(request: TracesData) -> bool:
    for resource_spans in request.resource_spans:
        for scope_spans in resource_spans.scope_spans:
            if any(span.trace_id for span in scope_spans.spans):
                return True
    return False


def _read_traces(request: TracesData) -> Iterator[Entry]:
    for resource_spans in request.resource_spans:
        resource = resource_spans.resource
        resource_attributes = attributes_of(resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            for span in scope_spans.spans:
                yield _read_span(span, resource, scope_spans.scope, resource_attributes)


def _read_logs(request: LogsData) -> Iterator[Entry]:
    for resource_logs in request.resource_logs:
        for scope_logs in resource_logs.scope_logs:
            for log in scope_logs.log_records:
                yield _read_log_record(log, resource_logs.resource, scope_logs.scope)


def _read_span(
    message: Span,
    resource: Resource,
    scope: InstrumentationScope,
    resource_attributes: Json,
) -> Entry:
    """Read a span as a model call, as a part of one, or as the context of the calls under it."""
    span = span_of(message, resource_attributes)
    has_valid_ids = _is_valid_id(span.thread) and _is_valid_id(span.id)
    if not is_model_call(span):
        user_id, session_id = user_and_session_of(span)
        if not (has_valid_ids and (user_id or session_id)):
            return IgnoredEntry()
        return ContextEntry(
            thread=span.thread,
            span="" if span.is_root else span.id,
            user_id=user_id,
            session_id=session_id,
        )

    # Passing the span to the constructors would copy it twice, and more slowly.
    resource_spans = ResourceSpans(resource=resource)
    resource_spans.scope_spans.add(scope=scope).spans.add().CopyFrom(message)
    raw = RawRecord("otlp-span", resource_spans.SerializeToString())
    if len(raw.data) > MAX_RECORD:
        return RefusedEntry(TOO_LARGE)
    if not has_valid_ids:
        return RefusedEntry("The span lacks a valid trace id or span id.", raw)

    try:
        record = read_span(span)
    except RecordError as error:
        return RefusedEntry(str(error), raw)
    if record is None:
        # Its messages may come as log events.
        return FragmentEntry(span.key, raw)
    return TraceEntry(record, raw, should_join=True)


def _is_valid_id(hex_id: str) -> bool:
    return 0 < len(hex_id) <= _MAX_HEX_ID_LENGTH


def _read_log_record(message: LogRecord, resource: Resource, scope: InstrumentationScope) -> Entry:
    """Read a log record as a part of a model call, if it is one."""
    scope_logs = ScopeLogs(scope=scope, log_records=[message])
    resource_logs = ResourceLogs(resource=resource, scope_logs=[scope_logs])
    span = span_of_event(resource_logs)
    event = span.events[0]
    span.attributes = event.attributes
    if event.name not in genai.EVENT_NAMES or not is_model_call(span):
        return IgnoredEntry()

    raw = RawRecord("otlp-event", resource_logs.SerializeToString())
    if len(raw.data) > MAX_RECORD:
        return RefusedEntry(TOO_LARGE)

    # The details event holds a whole call, but the others are gathered by their span.
    lacks_span = not message.span_id and event.name != genai.DETAILS_EVENT
    if lacks_span or len(span.key) > _MAX_KEY_LENGTH:
        return RefusedEntry("The event names no span: turn on tracing as well as logging.", raw)
    return FragmentEntry(span.key, raw)
