"""Between database rows and the records that readers give."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from learning.formats.native import CallRecord, TraceRecord
from learning.types import Message, RequestSettings, text_of
from webapp.traces.models import Call, Trace
from webapp.traces.splits import split_of
from webapp.traces.stored_settings import StoredSettings

_PREVIEW = 120
_AS_SENT = (
    *("messages", "tools", "model", "session_id", "user_id", "group"),
    *("timestamp", "tags", "metadata", "warnings", "incomplete"),
)


class StoredCall(CallRecord):
    """With the fields that no sender may set."""

    created_at: datetime | None = None
    experiment: int | None = None
    holdback: bool = False
    unit: str = ""
    evidence_source: str = ""
    fell_back: bool = False
    reply_length: int | None = None
    tools_called: list[str] | None = None


_CALL_FIELDS = [name for name in StoredCall.model_fields if name not in ("id", "request_settings")]
_OUTSIDE_A_TEST = {
    name: field.default
    for name, field in StoredCall.model_fields.items()
    if name not in CallRecord.model_fields
}
_BLANK_CALL = StoredCall(turn=0)
_BLANK_TRACE = TraceRecord(messages=[{"role": "assistant"}])


def record_of(trace: Trace) -> TraceRecord:
    """Without labels and scores. It has a split only once that is fixed."""
    settings = StoredSettings.unpack(trace.request_settings)
    own = {
        "id": trace.external_id,
        "split": trace.split if trace.split_fixed else None,
        "calls": [_call_of(call, settings.calls.get(call.turn)) for call in trace.calls.all()],
        "request_settings_history": settings.records,
    }
    return _BLANK_TRACE.model_copy(update={name: getattr(trace, name) for name in _AS_SENT} | own)


def _call_of(call: Call, settings: RequestSettings | None) -> StoredCall:
    fields = {name: getattr(call, name) for name in _CALL_FIELDS}
    fields |= {"id": call.reply_id, "request_settings": settings}
    if settings and call.metadata and call.metadata.get("response_format", "") is None:
        fields["metadata"] = call.metadata | {"response_format": settings.response_format}
    return _BLANK_CALL.model_copy(update=fields)


def trace_row(record: TraceRecord) -> dict[str, Any]:
    conversation = record.conversation
    question = next((m for m in conversation.messages if m["role"] == "user"), None)
    settings = StoredSettings(
        calls={call.turn: call.request_settings for call in record.calls if call.request_settings},
        records=record.request_settings_history,
    )
    return {name: getattr(record, name) for name in _AS_SENT} | {
        "external_id": record.id,
        "changed_at": timezone.now(),
        "timestamp": record.timestamp or timezone.now(),
        "split": record.split or split_of(conversation, record.group).value,
        "split_fixed": record.split is not None,
        "prompt_version": conversation.prompt_version,
        "request_settings": settings.pack(),
        "first_question": _preview(question) if question else "",
        "last_reply": _preview(conversation.messages[conversation.turns[-1]]),
    }


def call_row(call: CallRecord) -> dict[str, Any]:
    row = _OUTSIDE_A_TEST | vars(call)
    row["reply_id"] = row.pop("id")
    row["created_at"] = row["created_at"] or timezone.now()
    settings = row.pop("request_settings")
    # A record in our own form has its settings in its metadata too, and a schema can be large.
    schema = settings and settings.response_format
    if schema and call.metadata and call.metadata.get("response_format") == schema:
        row["metadata"] = call.metadata | {"response_format": None}
    return row


def _preview(message: Message) -> str:
    functions = (call.get("function") for call in message.get("tool_calls") or [])
    called = ", ".join(
        f"{function.get('name')}(…)" for function in functions if isinstance(function, dict)
    )
    return (text_of(message).strip() or called)[:_PREVIEW]
