"""Converts between database rows and the records that the readers in `learning.formats` give."""

from datetime import datetime
from typing import Any

from django.utils import timezone

from learning.formats.native import CallRecord, TraceRecord
from learning.types import Message, RequestSettings, text_of
from webapp.traces.models import Call, Trace
from webapp.traces.splits import split_of
from webapp.traces.stored_settings import StoredSettings

_PREVIEW_CHARACTERS = 120


class StoredCall(CallRecord):
    """A call with the fields that no sender may set. The model `Call` explains them."""

    created_at: datetime | None = None
    experiment: int | None = None
    holdback: bool = False
    unit: str = ""
    evidence_source: str = ""
    fell_back: bool = False
    reply_length: int | None = None
    tools_called: list[str] | None = None


# The fields that have a column of the same name.
_CALL_COLUMNS = [name for name in StoredCall.model_fields if name not in ("id", "request_settings")]
_STORED_CALL_DEFAULTS = {
    name: field.default
    for name, field in StoredCall.model_fields.items()
    if name not in CallRecord.model_fields
}
# Copying a blank record skips validation, which stored rows do not need.
_BLANK_CALL = StoredCall(turn=0)
BLANK_TRACE = TraceRecord(messages=[{"role": "assistant"}])


def record_of(trace: Trace) -> TraceRecord:
    """Return a stored trace as a record, without its labels and scores.

    The record has a split only once that is fixed.
    """
    settings = StoredSettings.unpack(trace.request_settings)
    calls = [_call_record(call, settings.calls.get(call.turn)) for call in trace.calls.all()]
    fields = {
        "id": trace.external_id,
        "messages": trace.messages,
        "tools": trace.tools,
        "model": trace.model,
        "session_id": trace.session_id,
        "user_id": trace.user_id,
        "group": trace.group,
        "timestamp": trace.timestamp,
        "tags": trace.tags,
        "metadata": trace.metadata,
        "warnings": trace.warnings,
        "incomplete": trace.incomplete,
        "split": trace.split if trace.split_fixed else None,
        "calls": calls,
        "request_settings_history": settings.records,
    }
    return BLANK_TRACE.model_copy(update=fields)


def _call_record(call: Call, settings: RequestSettings | None) -> StoredCall:
    fields = {name: getattr(call, name) for name in _CALL_COLUMNS}
    fields["id"] = call.reply_id
    fields["request_settings"] = settings

    # `call_row` stores a null in place of a schema that the settings have too.
    metadata = call.metadata or {}
    if settings and "response_format" in metadata and metadata["response_format"] is None:
        fields["metadata"] = metadata | {"response_format": settings.response_format}
    return _BLANK_CALL.model_copy(update=fields)


def trace_row(record: TraceRecord) -> dict[str, Any]:
    """Return the columns of a record's `Trace` row, except for its primary key and project."""
    conversation = record.conversation
    last_reply = conversation.messages[conversation.turns[-1]]
    settings = StoredSettings(
        calls={call.turn: call.request_settings for call in record.calls if call.request_settings},
        records=record.request_settings_history,
    )
    now = timezone.now()
    return {
        "external_id": record.id,
        "messages": record.messages,
        "tools": record.tools,
        "model": record.model,
        "session_id": record.session_id,
        "user_id": record.user_id,
        "group": record.group,
        "timestamp": record.timestamp or now,
        "changed_at": now,
        "tags": record.tags,
        "metadata": record.metadata,
        "warnings": record.warnings,
        "incomplete": record.incomplete,
        "split": record.split or split_of(conversation, record.group).value,
        "split_fixed": record.split is not None,
        "prompt_version": conversation.prompt_version,
        "request_settings": settings.pack(),
        "first_question": _first_question(conversation.messages),
        "last_reply": preview(last_reply),
    }


def call_row(call: CallRecord) -> dict[str, Any]:
    """Return the columns of a call's `Call` row, except for its trace."""
    row = _STORED_CALL_DEFAULTS | vars(call)
    row["reply_id"] = row.pop("id")
    if row["created_at"] is None:
        row["created_at"] = timezone.now()

    # A record in our own format has its settings in its metadata too, and a schema can be large.
    settings = row.pop("request_settings")
    schema = settings.response_format if settings else None
    if schema and call.metadata and call.metadata.get("response_format") == schema:
        row["metadata"] = call.metadata | {"response_format": None}
    return row


def _first_question(messages: list[Message]) -> str:
    for message in messages:
        if message["role"] == "user":
            return preview(message)
    return ""


def preview(message: Message) -> str:
    """Return the beginning of a message's text, or else of the names of the tools that it calls."""
    text = text_of(message).strip()
    if text:
        return text[:_PREVIEW_CHARACTERS]

    calls = []
    for call in message.get("tool_calls") or []:
        function = call.get("function")
        if isinstance(function, dict):
            calls.append(f"{function.get('name')}(…)")
    return ", ".join(calls)[:_PREVIEW_CHARACTERS]
