"""Builds model calls for the joining tests, and joins them as ingest does."""

from datetime import UTC, datetime, timedelta

from learning.formats.native import read_call
from learning.joining.conversations import join
from learning.joining.deduplication import merge_duplicates
from learning.joining.exchange import Exchange

START = datetime(2026, 1, 1, tzinfo=UTC)
SYSTEM = {"role": "system", "content": "Be brief."}


def chat(*texts):
    """Return messages that alternate between the user and the assistant."""
    roles = ("user", "assistant")
    return [{"role": roles[position % 2], "content": text} for position, text in enumerate(texts)]


def tool_call(call_id, arguments='{"order": 7}'):
    function = {"name": "look_up", "arguments": arguments}
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def tool_result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "shipped"}


def call(key, messages, second=0, trace=None, **fields):
    """Return one model call. `fields` are its CallRecord's, and `trace` has its TraceRecord's."""
    fields |= {"key": key, "timestamp": START + timedelta(seconds=second)}
    return Exchange.of(read_call(fields, messages=messages, **(trace or {})))


def traces_of(*exchanges):
    """Return the conversations that the calls make, in the order of their ids."""
    records = [joined.record for joined in join(merge_duplicates(exchanges))]
    return sorted(records, key=lambda record: record.id)


def keys_by_trace(*exchanges):
    return [[record.key for record in trace.calls] for trace in traces_of(*exchanges)]


def texts_of(trace):
    return [message["content"] for message in trace.messages]
