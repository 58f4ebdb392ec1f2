"""Applies a project's masking to what is about to be stored, or to be searched for."""

import re
from dataclasses import replace
from typing import TypeVar, get_args

from pydantic import BaseModel

from learning.formats.entries import (
    ContextEntry,
    Entry,
    FragmentEntry,
    RawRecord,
    RefusedEntry,
    TraceEntry,
)
from learning.formats.masking import Kind, Masker
from learning.formats.personal_data import find_personal_data
from learning.types import Conversation, RequestSettings
from learning.types.json_values import TOO_DEEP
from webapp.projects.models import Project, masker_of
from webapp.traces.splits import split_of

_Record = TypeVar("_Record", bound=BaseModel)

# Senders name these again later, so they stay as they are.
_ID_FIELDS = {
    "id",
    "trace_id",
    "key",
    "aliases",
    "thread",
    "span",
    "parent_span",
    "follows",
    "author",
    "voter",
}
# A mask can be longer than what it hides, and the value must still fit its column.
_MAX_LENGTHS = {
    "user_id": 200,
    "session_id": 200,
    "group": 200,
    "model": 200,
    "reason": 60,
}
_NUMBER = re.compile(r"(?<!\w)\d[\d ().-]{5,20}\d(?!\w)")


def mask_record(masker: Masker, record: _Record) -> _Record:
    """Return a record with its text masked at every depth, except in its ids."""
    if not masker:
        return record

    fields: dict[str, object] = {}
    for name, value in record:
        if isinstance(value, RequestSettings):
            fields[name] = _mask_settings(masker, value)
        elif name == "request_settings_history":
            fields[name] = {turn: _mask_settings(masker, value[turn]) for turn in value}
        elif isinstance(value, BaseModel):
            fields[name] = mask_record(masker, value)
        elif isinstance(value, list) and value and isinstance(value[0], BaseModel):
            fields[name] = [mask_record(masker, item) for item in value]
        elif name not in _ID_FIELDS:
            masked_value = masker.value(value)
            if isinstance(masked_value, str):
                masked_value = _cut_to_column(name, masked_value)
            fields[name] = masked_value
    return record.model_copy(update=fields)


def _cut_to_column(name: str, text: str) -> str:
    return text[: _MAX_LENGTHS.get(name)]


def _mask_settings(masker: Masker, settings: RequestSettings) -> RequestSettings:
    return RequestSettings.of(masker.value(settings.as_request()))


def mask_entry(masker: Masker, entry: Entry) -> Entry:
    """Return an entry with its text masked, or a refusal if it is nested too deeply to mask."""
    try:
        match entry:
            case TraceEntry():
                return _mask_trace(masker, entry)
            case FragmentEntry():
                return replace(entry, raw=masker.raw(entry.raw) or entry.raw)
            case ContextEntry():
                return replace(
                    entry,
                    user_id=_cut_to_column("user_id", masker.text(entry.user_id)),
                    session_id=_cut_to_column("session_id", masker.text(entry.session_id)),
                )
            case RefusedEntry():
                raw = _mask_raw(masker, entry.raw)
                return replace(entry, error=masker.text(entry.error), raw=raw)
    except RecursionError:
        return RefusedEntry(TOO_DEEP, index=entry.index, line=entry.line)
    return entry


def _mask_trace(masker: Masker, entry: TraceEntry) -> TraceEntry:
    raw = _mask_raw(masker, entry.raw)
    record = mask_record(masker, entry.record)
    unmasked_group = entry.record.group
    if record.group != unmasked_group:
        # The split follows the unmasked group, or turning masking on would move a customer
        # to another split.
        split = record.split or split_of(Conversation([]), unmasked_group).value
        record = record.model_copy(update={"split": split})
    return replace(entry, record=record, raw=raw)


def _mask_raw(masker: Masker, raw: RawRecord | None) -> RawRecord | None:
    return masker.raw(raw) if raw else None


def stored_spellings(project: Project, text: str, field: str = "") -> list[str]:
    """Return a field's value as it was sent, and as masking may have stored it.

    The project's choice of what to mask may have changed since.
    """
    kinds = get_args(Kind)
    choices = [project.masked, kinds, *([kind] for kind in kinds)]
    spellings = {masker_of(project.pk, choice).value(text, field) for choice in choices}
    return sorted(spellings | {text})


def pseudonyms_in(project: Project, query: str) -> list[tuple[str, str]]:
    """Return each part of a search that masking may have replaced, with its pseudonym."""
    pairs = []
    for kind in get_args(Kind):
        values = [match[0] for match in find_personal_data(kind, query)]
        if kind == "phone":
            # A search lacks the words by which bare digits were known as a phone number.
            values += _NUMBER.findall(query)
        for value in values:
            pseudonym = masker_of(project.pk, [kind]).value(value, "phone")
            if pseudonym != value:
                pairs.append((value, pseudonym))
    return pairs
