"""Applies a project's masking to what is about to be stored."""

from dataclasses import replace
from typing import TypeVar

from pydantic import BaseModel

from learning.formats.entries import Context, Entry, Found, Fragment, Refused
from learning.formats.masking import Masker
from learning.types import Conversation, RequestSettings
from learning.types.json_values import TOO_DEEP
from webapp.traces.splits import split_of

_Record = TypeVar("_Record", bound=BaseModel)
# Senders name these again later, so they stay as they are.
_IDS = {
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
_LONGEST = {"user_id": 200, "session_id": 200, "group": 200, "model": 200, "reason": 60}


def masked(masker: Masker, record: _Record) -> _Record:
    if not masker:
        return record
    changed: dict[str, object] = {}
    for name, value in record:
        if isinstance(value, RequestSettings):
            changed[name] = _masked_settings(masker, value)
        elif name == "request_settings_history":
            changed[name] = {turn: _masked_settings(masker, value[turn]) for turn in value}
        elif isinstance(value, BaseModel):
            changed[name] = masked(masker, value)
        elif value and isinstance(value, list) and isinstance(value[0], BaseModel):
            changed[name] = [masked(masker, it) for it in value]
        elif name not in _IDS:
            value = masker.value(value)
            changed[name] = value[: _LONGEST.get(name)] if isinstance(value, str) else value
    return record.model_copy(update=changed)


def _masked_settings(masker: Masker, settings: RequestSettings) -> RequestSettings:
    return RequestSettings.of(masker.value(settings.as_request()))


def masked_entry(masker: Masker, entry: Entry) -> Entry:
    try:
        match entry:
            case Found():
                raw = entry.raw and masker.raw(entry.raw)
                record = masked(masker, entry.record)
                group = entry.record.group
                if record.group != group:
                    # Or turning masking on would move a customer across the split.
                    split = record.split or split_of(Conversation([]), group).value
                    record = record.model_copy(update={"split": split})
                return replace(entry, record=record, raw=raw)
            case Fragment():
                return replace(entry, raw=masker.raw(entry.raw) or entry.raw)
            case Context():
                user, session = (masker.text(it)[:200] for it in (entry.user_id, entry.session_id))
                return replace(entry, user_id=user, session_id=session)
            case Refused():
                raw = entry.raw and masker.raw(entry.raw)
                return replace(entry, error=masker.text(entry.error), raw=raw)
    except RecursionError:
        return Refused(TOO_DEEP, index=entry.index, line=entry.line)
    return entry
