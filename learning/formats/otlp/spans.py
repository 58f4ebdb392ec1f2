"""Spans and log events as plain values."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1 import trace_pb2

from learning.formats.parts import Json
from learning.types.json_values import unwrap

_HAS_REMOTE_PARENT = 0x200


@dataclass
class Event:
    name: str
    attributes: Json
    body: Any
    time: int


@dataclass
class Span:
    """Also stands for a span of which only log events have come."""

    thread: str
    id: str
    attributes: Json = field(default_factory=dict)
    resource: Json = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    parent: str = ""
    root: bool = False
    start: int = 0
    end: int = 0
    dropped: int = 0
    error: str | None = None

    @property
    def key(self) -> str:
        return f"{self.thread}-{self.id}"


def value_of(value: AnyValue) -> Any:
    match kind := value.WhichOneof("value"):
        case "array_value":
            return [value_of(item) for item in value.array_value.values]
        case "kvlist_value":
            return attributes_of(value.kvlist_value.values)
        case "bytes_value":
            return base64.b64encode(value.bytes_value).decode()
    return getattr(value, kind) if kind else None


def attributes_of(pairs: Iterable[KeyValue]) -> Json:
    return {pair.key: (it := pair.value).string_value or value_of(it) for pair in pairs}


def span_of(span: trace_pb2.Span, resource: Json) -> Span:
    failed = span.status.code == trace_pb2.Status.STATUS_CODE_ERROR
    events = [
        Event(event.name, attributes_of(event.attributes), None, event.time_unix_nano)
        for event in span.events
    ]
    return Span(
        thread=span.trace_id.hex(),
        id=span.span_id.hex(),
        attributes=attributes_of(span.attributes),
        resource=resource,
        events=events,
        parent=span.parent_span_id.hex(),
        root=not span.parent_span_id or bool(span.flags & _HAS_REMOTE_PARENT),
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        dropped=span.dropped_attributes_count + span.dropped_events_count,
        error=span.status.message if failed else None,
    )


def event_of(log: LogRecord) -> Event:
    attributes = attributes_of(log.attributes)
    name = log.event_name or str(attributes.get("event.name", ""))
    time = log.time_unix_nano or log.observed_time_unix_nano
    return Event(name, attributes, unwrap(value_of(log.body)), time)


def indexed(attributes: Json, prefix: str) -> dict[int, Json]:
    """The attributes `prefix.N.rest`, as {N: {rest: value}} in the order of N."""
    found: dict[int, Json] = {}
    prefix += "."
    if prefix not in "\n".join(attributes):
        return found
    for name, value in attributes.items():
        if name.startswith(prefix):
            number, _, rest = name[len(prefix) :].partition(".")
            if number.isdecimal():
                found.setdefault(int(number), {})[rest] = value
    return dict(sorted(found.items()))


def has_gaps(items: dict[int, Json]) -> bool:
    return list(items) != list(range(len(items)))
