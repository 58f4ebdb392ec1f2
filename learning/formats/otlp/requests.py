"""OTLP export requests, in protobuf or JSON."""

import base64
import io
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData, ResourceLogs, ScopeLogs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, TracesData

from learning.errors import RecordError, UserError
from learning.formats.entries import Context, Entry, Found, Fragment, Ignored, Raw, Refused
from learning.formats.errors import reading
from learning.formats.otlp import genai
from learning.formats.otlp.calls import is_model_call, people_of, read_span, span_of_event
from learning.formats.otlp.spans import attributes_of, span_of
from learning.formats.parts import Json, first
from learning.formats.text import MAX_RECORD, TOO_LARGE
from learning.types.json_values import as_text, storable

Signal = Literal["traces", "logs"]
_Message = TypeVar("_Message", bound=Message)
_MAX_FILE = 64 << 20
_ID_FIELD = re.compile(r"(trace|span|parent_?span)_?id", re.IGNORECASE)
_HEX_ID = re.compile(r"([0-9a-fA-F]{16}){1,2}")
# A request's first field and its length, then a resource or a scope, then a control byte.
_PROTOBUF = re.compile(rb"\n[\x80-\xff]{1,4}[\x01-\x7f][\n\x12].{0,8}[\x00-\x08\n\x12]", re.DOTALL)


def is_protobuf(head: bytes) -> bool:
    return _PROTOBUF.match(head) is not None


def read_protobuf(body: bytes, signal: Signal) -> Iterator[Entry]:
    try:
        if signal == "logs":
            return _events(LogsData.FromString(body))
        return _spans(TracesData.FromString(body))
    except DecodeError as error:
        raise UserError(f"The body is not an OTLP request of {signal} in protobuf.") from error


def read_protobuf_file(stream: "io.BufferedReader") -> Iterator[Entry]:
    """A file does not say its signal, but only spans have a trace id in their first field."""
    body = stream.read(_MAX_FILE + 1)
    if len(body) > _MAX_FILE:
        raise UserError(f"An OTLP request can be {_MAX_FILE >> 20} MB at most.")
    try:
        traces = TracesData.FromString(body)
        scopes = [scope for owner in traces.resource_spans for scope in owner.scope_spans]
        if any(span.trace_id for scope in scopes for span in scope.spans):
            return _spans(traces)
    except DecodeError:
        pass
    return read_protobuf(body, "logs")


def read_json_request(request: Json) -> Iterator[Entry]:
    """Span by span, so that a malformed one costs no other."""
    with reading("an OTLP request"):
        for owner in first(request, "resourceSpans", "resource_spans") or []:
            resource = _parse(owner.get("resource") or {}, Resource())
            for listed in first(owner, "scopeSpans", "scope_spans") or []:
                scope = _parse(listed.get("scope") or {}, InstrumentationScope())
                for span in listed.get("spans") or []:
                    yield _from_json(span, Span(), resource, scope, _read_span)
        for owner in first(request, "resourceLogs", "resource_logs") or []:
            resource = _parse(owner.get("resource") or {}, Resource())
            for listed in first(owner, "scopeLogs", "scope_logs") or []:
                scope = _parse(listed.get("scope") or {}, InstrumentationScope())
                for log in first(listed, "logRecords", "log_records") or []:
                    yield _from_json(log, LogRecord(), resource, scope, _read_event)


def raw_as_json(raw: Raw) -> Json:
    """A kept span or event, as a request that holds it alone."""
    request: TracesData | LogsData
    if raw.format == "otlp-span":
        request = TracesData(resource_spans=[ResourceSpans.FromString(raw.data)])
    else:
        request = LogsData(resource_logs=[ResourceLogs.FromString(raw.data)])
    return dict(_with_hex_ids(json_format.MessageToDict(request, use_integers_for_enums=True)))


def _with_hex_ids(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_hex_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        name: base64.b64decode(it).hex() if _ID_FIELD.fullmatch(name) else _with_hex_ids(it)
        for name, it in value.items()
    }


def _from_json(
    item: Any,
    empty: _Message,
    resource: Resource,
    scope: InstrumentationScope,
    read: Callable[[_Message, Resource, InstrumentationScope, Json], Entry],
) -> Entry:
    try:
        with reading("an OTLP span or log record"):
            parsed = _parse(_with_base64_ids(item), empty)
    except RecordError as error:
        return Refused(str(error), Raw("json", as_text(item).encode(errors="backslashreplace")))
    return read(parsed, resource, scope, attributes_of(resource.attributes))


def _with_base64_ids(item: Json) -> Json:
    """OTLP's JSON has ids in hex, where protobuf's own JSON, which some tools write, has base64."""
    item = item | {"links": [_with_base64_ids(link) for link in item.get("links") or []]}
    for name, value in item.items():
        if _ID_FIELD.fullmatch(name) and isinstance(value, str) and _HEX_ID.fullmatch(value):
            item[name] = base64.b64encode(bytes.fromhex(value)).decode()
    return item


def _parse(fields: Json, empty: _Message) -> _Message:
    try:
        return json_format.ParseDict(storable(fields, set()), empty, ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise RecordError(f"It is not valid OTLP: {str(error)[:300]}") from error


def _spans(request: TracesData) -> Iterator[Entry]:
    for owner in request.resource_spans:
        described = attributes_of(owner.resource.attributes)
        for listed in owner.scope_spans:
            for span in listed.spans:
                yield _read_span(span, owner.resource, listed.scope, described)


def _events(request: LogsData) -> Iterator[Entry]:
    for owner in request.resource_logs:
        for listed in owner.scope_logs:
            for log in listed.log_records:
                yield _read_event(log, owner.resource, listed.scope, {})


def _read_span(
    sent: Span, resource: Resource, scope: InstrumentationScope, described: Json
) -> Entry:
    span = span_of(sent, described)
    identified = 0 < len(span.thread) <= 32 and 0 < len(span.id) <= 32
    if not is_model_call(span):
        user, session = people_of(span)
        if identified and (user or session):
            return Context(span.thread, "" if span.root else span.id, user, session)
        return Ignored()
    alone = ResourceSpans(resource=resource, scope_spans=[ScopeSpans(scope=scope, spans=[sent])])
    raw = Raw("otlp-span", alone.SerializeToString())
    if len(raw.data) > MAX_RECORD:
        return Refused(TOO_LARGE)
    if not identified:
        return Refused("The span lacks a valid trace id or span id.", raw)
    try:
        record = read_span(span)
    except RecordError as error:
        return Refused(str(error), raw)
    return Found(record, raw, joins=True) if record else Fragment(span.key, raw)


def _read_event(sent: LogRecord, resource: Resource, scope: InstrumentationScope, _: Json) -> Entry:
    logs = ResourceLogs(resource=resource, scope_logs=[ScopeLogs(scope=scope, log_records=[sent])])
    span = span_of_event(logs)
    if span.events[0].name not in (*genai.MESSAGE_EVENTS, genai.DETAILS_EVENT):
        return Ignored()
    span.attributes = span.events[0].attributes
    if not is_model_call(span):
        return Ignored()
    raw = Raw("otlp-event", logs.SerializeToString())
    if len(raw.data) > MAX_RECORD:
        return Refused(TOO_LARGE)
    if len(span.key) > 65 or not (sent.span_id or span.events[0].name == genai.DETAILS_EVENT):
        return Refused("The event names no span: turn on tracing as well as logging.", raw)
    return Fragment(span.key, raw)
