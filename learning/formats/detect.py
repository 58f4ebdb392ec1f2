"""Tells a JSON record's format by its fields, and reads it."""

from collections.abc import Iterator
from typing import Any, Protocol, cast

from learning.errors import RecordError
from learning.formats import (
    bedrock_logs,
    flat_pairs,
    langfuse,
    langsmith,
    litellm,
    pairs,
    preferences,
    sharegpt,
)
from learning.formats.chat_records import add_boolean_label, messages_field, read_chat_record
from learning.formats.entries import Entry, IgnoredEntry, RawRecord, RefusedEntry, TraceEntry
from learning.formats.errors import quote_names, reading
from learning.formats.native import CallRecord, Source, TraceRecord, requests_in
from learning.formats.otlp import read_json_request
from learning.formats.parts import Json, is_list_of_objects
from learning.types.json_values import as_text

_NATIVE_NAME = "chat messages"
_OTLP_KEYS = {"resourceSpans", "resourceLogs", "resource_spans", "resource_logs"}
_PAGE_KEYS = {"data", "items", "traces", "runs", "meta", "next_cursor", "cursors"}
# These are the fields of a page of CloudWatch's logs.
_PAGE_KEYS |= {"events", "searchedLogStreams", "nextToken", "nextForwardToken", "nextBackwardToken"}
_MAX_FIELDS_NAMED = 8


class _Format(Protocol):
    """A module that reads one format. To add a format, write one and list it in `_FORMATS`."""

    NAME: str
    """The format's name, as it stands in "It looks like ..."."""

    def recognises(self, raw: Json) -> bool:
        """Tell by a record's fields whether it is in this format."""

    def read(self, raw: Json) -> list[TraceRecord]:
        """Return the traces in a record, or raise a RecordError."""


# The first that recognises a record reads it.
_FORMATS: tuple[_Format, ...] = (
    litellm,
    bedrock_logs,
    langsmith,
    pairs,
    preferences,
    flat_pairs,
    sharegpt,
    langfuse,
)
# The other formats hold single calls.
_WHOLE_CONVERSATIONS = (preferences.NAME, sharegpt.NAME)


def format_of(raw: Any) -> str | None:
    """Name the format of a parsed record, or return None if it has no known one."""
    if page := _records_in_page(raw):
        return format_of(page[0])
    if not isinstance(raw, dict):
        return None
    if raw.keys() & _OTLP_KEYS:
        return "an OTLP request"
    if outside_format := _outside_format_of(raw):
        return outside_format.NAME
    return _NATIVE_NAME if messages_field(raw) else None


def read_json(raw: Any, text: str | None = None, label_source: str = "user") -> Iterator[Entry]:
    """Yield the entries of a parsed record. `text` is the JSON that it was parsed from.

    `label_source` says whose verdicts a data set's `label` and `chosen` are.
    """
    source = cast(Source, label_source)
    text = text or as_text(raw)
    original = RawRecord("json", text.encode(errors="backslashreplace"))
    try:
        if page := _records_in_page(raw):
            for item in page:
                yield from read_json(item, label_source=source)
        elif not isinstance(raw, dict):
            raise RecordError("A record must be a JSON object.")
        elif raw.keys() & _OTLP_KEYS:
            yield from read_json_request(raw)
        elif outside_format := _outside_format_of(raw):
            yield from _read_outside_format(outside_format, raw, original, source)
        else:
            yield _read_native(raw, original, source)
    except RecordError as error:
        yield RefusedEntry(str(error), original)


def _outside_format_of(raw: Json) -> _Format | None:
    for outside_format in _FORMATS:
        if outside_format.recognises(raw):
            return outside_format
    return None


def _records_in_page(raw: Any) -> list[Json] | None:
    """Return the records in one page of a listing, such as Langfuse's API and ours give."""
    if not (isinstance(raw, dict) and raw.keys() <= _PAGE_KEYS):
        return None
    for value in raw.values():
        if is_list_of_objects(value):
            return value
    return None


def _read_outside_format(
    outside_format: _Format, raw: Json, original: RawRecord, label_source: Source
) -> Iterator[Entry]:
    """Yield an entry for each trace in a record, or one that ignores a record with none."""
    with reading(outside_format.NAME):
        records = outside_format.read(raw)
    if not records:
        yield IgnoredEntry()
        return

    if outside_format.NAME == preferences.NAME:
        records[0].labels[0].source = label_source
    add_boolean_label(records[0], raw, label_source)

    are_calls = outside_format.NAME not in _WHOLE_CONVERSATIONS
    # The original is kept once, with its first trace.
    yield TraceEntry(records[0], original, should_join=are_calls)
    for record in records[1:]:
        yield TraceEntry(record, None, should_join=are_calls)


def _read_native(raw: Json, original: RawRecord, label_source: Source) -> TraceEntry:
    """Read a record in Tracewheel's own form, as a whole conversation or as one call."""
    if raw.get(messages_field(raw) or "messages") is None:
        fields = quote_names(raw, limit=_MAX_FIELDS_NAMED) or "none"
        raise RecordError(f"It has no `messages`, and is in no other known format (has: {fields}).")

    with reading(_NATIVE_NAME):
        record = read_chat_record(raw)
    add_boolean_label(record, raw, label_source)
    has_id = raw.get("id") not in (None, "")
    ends_in_reply = record.messages[-1]["role"] == "assistant"
    if has_id or record.calls or record.split or not ends_in_reply:
        record.keep_settings(*requests_in(raw))
        return TraceEntry(record, original)

    # With no id to say which conversation it is, it is taken as that conversation's latest call.
    call = CallRecord(
        turn=len(record.messages) - 1,
        key=record.id,
        model=record.model,
        timestamp=record.timestamp,
        incomplete=record.incomplete,
        names_trace=True,
    )
    call.request_settings = record.settings_in(*requests_in(raw))
    record.calls = [call]
    return TraceEntry(record, original, should_join=True)
