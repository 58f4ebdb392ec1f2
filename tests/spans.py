"""OTLP requests, made to order."""

import json

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

START = 1_766_620_800 * 10**9


def span(thread, number, attributes, parent=None):
    """`number` is its id, and its start in seconds."""
    pairs = [
        KeyValue(key=k, value=AnyValue(**{"int_value" if type(v) is int else "string_value": v}))
        for k, v in attributes.items()
        if v is not None
    ]
    return Span(
        trace_id=thread.to_bytes(16),
        span_id=number.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        start_time_unix_nano=START + number * 10**9,
        end_time_unix_nano=START + number * 10**9 + 5 * 10**8,
        attributes=pairs,
    )


def chat_span(thread, number, messages, reply=None, session=None, more=None, parent=999):
    parts = [
        {"role": message["role"], "parts": [{"type": "text", "content": message["content"]}]}
        for message in messages
    ]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.id": reply,
        "gen_ai.conversation.id": session,
        "gen_ai.input.messages": json.dumps(parts[:-1]) if parts else None,
        "gen_ai.output.messages": json.dumps(parts[-1:]) if parts else None,
    }
    return span(thread, number, attributes | (more or {}), parent)


def chat(*texts, system=None):
    said = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    return [{"role": "system", "content": system}, *said] if system else said


def request_of(items):
    """Of spans, or of log records."""
    if isinstance(items[0], Span):
        return TracesData(resource_spans=[{"scope_spans": [{"spans": items}]}]).SerializeToString()
    return LogsData(resource_logs=[{"scope_logs": [{"log_records": items}]}]).SerializeToString()


def items_in(path):
    if path.name.endswith("logs.pb"):
        owners = LogsData.FromString(path.read_bytes()).resource_logs
        return [
            log_record
            for owner in owners
            for scope in owner.scope_logs
            for log_record in scope.log_records
        ]
    owners = TracesData.FromString(path.read_bytes()).resource_spans
    return [span for owner in owners for scope in owner.scope_spans for span in scope.spans]


def deliver(api, items):
    for kind, path in ((True, "/v1/traces"), (False, "/v1/logs")):
        if some := [item for item in items if isinstance(item, Span) == kind]:
            assert api.send(path, request_of(some)).status_code == 200


def deliver_shuffled(api, items, rng):
    """In any order and batches, and some of them twice."""
    items = items + rng.sample(items, len(items) // 3)
    rng.shuffle(items)
    while items:
        size = rng.randint(1, 3)
        deliver(api, items[:size])
        items = items[size:]
