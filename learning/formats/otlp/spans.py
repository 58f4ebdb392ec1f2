"""Turns OTLP's protobuf messages for spans and log events into plain values."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs
from opentelemetry.proto.trace.v1 import trace_pb2

from learning.formats.parts import Json
from learning.types import digest
from learning.types.json_values import parse_if_json

_HAS_REMOTE_PARENT = 0x200
_SPAN_ID_LENGTH = 16


@dataclass
class Event:
    """An event inside a span, or a log record."""

    name: str
    attributes: Json
    body: Any
    time: int
    """Unix time in nanoseconds."""


@dataclass
class Span:
    """A span, or the stand-in for one of which only log events have come."""

    thread: str
    """OpenTelemetry's trace id, in hex. In Tracewheel, "trace" means a conversation."""
    id: str
    attributes: Json = field(default_factory=dict)
    resource: Json = field(default_factory=dict)
    """The attributes of the process that sent it."""
    events: list[Event] = field(default_factory=list)
    parent: str = ""
    is_root: bool = False
    """Whether it has no parent in its own process."""
    start: int = 0
    """Unix time in nanoseconds, as `end` is. It is 0 where the time is not known."""
    end: int = 0
    dropped: int = 0
    """How many attributes and events the SDK's limits have dropped."""
    error: str | None = None
    """The message of a span that failed, which may be empty."""

    @property
    def key(self) -> str:
        """Return the id under which its call is stored."""
        return f"{self.thread}-{self.id}"


def value_of(value: AnyValue) -> Any:
    """Return an OTLP value as a JSON value, with bytes in base64."""
    kind = value.WhichOneof("value")
    match kind:
        case None:
            return None
        case "array_value":
            return [value_of(item) for item in value.array_value.values]
        case "kvlist_value":
            return attributes_of(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
        case _:
            return getattr(value, kind)


def attributes_of(pairs: Iterable[KeyValue]) -> Json:
    """Return OTLP's key-value pairs as a dict."""
    attributes = {}
    for pair in pairs:
        value = pair.value
        # Most values are strings, and this reads them without asking for their kind.
        attributes[pair.key] = value.string_value or value_of(value)
    return attributes


def span_of(span: trace_pb2.Span, resource: Json) -> Span:
    """Convert a span, given the attributes of its resource."""
    failed = span.status.code == trace_pb2.Status.STATUS_CODE_ERROR
    events = [
        Event(
            name=event.name,
            attributes=attributes_of(event.attributes),
            body=None,
            time=event.time_unix_nano,
        )
        for event in span.events
    ]
    return Span(
        thread=span.trace_id.hex(),
        id=span.span_id.hex(),
        attributes=attributes_of(span.attributes),
        resource=resource,
        events=events,
        parent=span.parent_span_id.hex(),
        is_root=not span.parent_span_id or bool(span.flags & _HAS_REMOTE_PARENT),
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        dropped=span.dropped_attributes_count + span.dropped_events_count,
        error=span.status.message if failed else None,
    )


def span_of_event(logs: ResourceLogs) -> Span:
    """Make a stand-in for the span of the one log record in `logs`, with that one event."""
    log = logs.scope_logs[0].log_records[0]
    event = _event_of(log)
    span_id = log.span_id.hex()
    if not span_id:
        span_id = digest([event.time, event.attributes])[:_SPAN_ID_LENGTH]
    return Span(
        thread=log.trace_id.hex(),
        id=span_id,
        resource=attributes_of(logs.resource.attributes),
        events=[event],
        start=event.time,
    )


def _event_of(log: LogRecord) -> Event:
    attributes = attributes_of(log.attributes)
    return Event(
        name=log.event_name or str(attributes.get("event.name", "")),
        attributes=attributes,
        body=parse_if_json(value_of(log.body)),
        time=log.time_unix_nano or log.observed_time_unix_nano,
    )


def indexed_attributes(attributes: Json, prefix: str) -> dict[int, Json]:
    """Gather the attributes `prefix.N.field` as {N: {field: value}}, in the order of N."""
    prefix += "."
    # Most spans follow another convention, and one search shows that faster than the loop.
    if prefix not in "\n".join(attributes):
        return {}

    items: dict[int, Json] = {}
    for name, value in attributes.items():
        if not name.startswith(prefix):
            continue
        number, _, field_name = name.removeprefix(prefix).partition(".")
        if number.isdecimal():
            items.setdefault(int(number), {})[field_name] = value
    return dict(sorted(items.items()))


def has_gaps(items: dict[int, Json]) -> bool:
    """Tell whether a number is missing among indexed attributes, as it is when some are dropped."""
    return list(items) != list(range(len(items)))
