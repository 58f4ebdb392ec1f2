"""Tells a JSON record's format by its fields, and reads it."""

from collections.abc import Iterator
from typing import Any, Protocol

from learning.errors import RecordError
from learning.formats import flat_pairs, langfuse, litellm, pairs, sharegpt
from learning.formats.entries import Entry, Found, Ignored, Raw, Refused
from learning.formats.errors import reading
from learning.formats.native import CallRecord, TraceRecord, read_trace, requests_in
from learning.formats.otlp import read_json_request
from learning.formats.parts import Json
from learning.types.json_values import as_text

OWN_FORM = "chat messages"
_OTLP_KEYS = {"resourceSpans", "resourceLogs", "resource_spans", "resource_logs"}


class _Format(Protocol):
    NAME: str

    def recognises(self, raw: Json) -> bool: ...
    def read(self, raw: Json) -> list[TraceRecord]: ...


_FORMATS: tuple[_Format, ...] = (litellm, pairs, flat_pairs, sharegpt, langfuse)


def format_of(raw: Any) -> str | None:
    if page := _page(raw):
        return format_of(page[0])
    if not isinstance(raw, dict):
        return None
    if raw.keys() & _OTLP_KEYS:
        return "an OTLP request"
    known = next((it.NAME for it in _FORMATS if it.recognises(raw)), None)
    return known or (OWN_FORM if "messages" in raw else None)


def read_json(raw: Any, text: str | None = None) -> Iterator[Entry]:
    kept = Raw("json", (text or as_text(raw)).encode(errors="backslashreplace"))
    try:
        if page := _page(raw):
            for item in page:
                yield from read_json(item)
        elif not isinstance(raw, dict):
            raise RecordError("A record must be a JSON object.")
        elif raw.keys() & _OTLP_KEYS:
            yield from read_json_request(raw)
        elif other := next((it for it in _FORMATS if it.recognises(raw)), None):
            with reading(other.NAME):
                records = other.read(raw)
            joins = other.NAME != sharegpt.NAME
            yield from (
                Found(record, kept if record is records[0] else None, joins) for record in records
            )
            if not records:
                yield Ignored()
        else:
            yield _own_form(raw, kept)
    except RecordError as error:
        yield Refused(str(error), kept)


def _page(raw: Any) -> list[Json] | None:
    """The records in one page of a listing, such as Langfuse's API and ours give."""
    if isinstance(raw, dict) and raw.keys() <= {"data", "items", "traces", "meta", "next_cursor"}:
        for listed in raw.values():
            if isinstance(listed, list) and all(isinstance(item, dict) for item in listed):
                return listed
    return None


def _own_form(raw: Json, kept: Raw) -> Found:
    if raw.get("messages") is None:
        fields = ", ".join(name[:40] for name in list(raw)[:8]) or "none"
        raise RecordError(f"It has no `messages`, and is in no other known format (has: {fields}).")
    record = read_trace(raw)
    # With no id to say which conversation it is, it is taken as that conversation's latest call.
    unnamed = raw.get("id") in (None, "") and not (record.calls or record.split)
    if unnamed and record.messages[-1]["role"] == "assistant":
        call = CallRecord(turn=len(record.messages) - 1, key=record.id, model=record.model)
        call.timestamp = record.timestamp
        call.incomplete = record.incomplete
        call.names_trace = True
        record.calls = [call]
        call.request_settings = record.settings_in(*requests_in(raw))
        return Found(record, kept, joins=True)
    record.keep_settings(*requests_in(raw))
    return Found(record, kept)
