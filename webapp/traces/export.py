"""A filter's traces, as lines of text in one of several forms."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from learning.datasets.exports import fine_tuning_examples, preference_pairs
from learning.datasets.labels import Verdicts, interpret
from learning.formats import otlp
from learning.formats.entries import Raw
from learning.formats.native import CallRecord, TraceRecord
from learning.formats.table import csv_line
from learning.types import Conversation, text_of
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Trace
from webapp.traces.records import record_of
from webapp.traces.search import matching
from webapp.traces.verdicts import as_label

_AT_ONCE = 100
_AS_STORED = (
    *("messages", "tools", "model", "session_id", "user_id", "group"),
    *("tags", "metadata", "warnings", "split", "incomplete"),
)
_CALL_FIELDS = set(CallRecord.model_fields)
_CSV_HEADER = (
    *("id", "timestamp", "model", "user_id", "session_id", "group", "tags", "input", "output"),
    *("verdict", "label_source", "turn", "note", "correction", "metadata", "messages"),
)


def loaded(project: Project, pks: Iterable[int]) -> Iterator[Trace]:
    """In the order given, a few at a time."""
    pks = iter(pks)
    while some := list(islice(pks, _AT_ONCE)):
        found = project.traces.prefetch_related("labels", "calls", "scores").in_bulk(some)
        yield from (found[pk] for pk in some if pk in found)


def export_trace(trace: Trace) -> dict[str, Any]:
    """In the webhook's form, which imports back whole."""
    record = record_of(trace)
    return {
        "id": trace.external_id,
        "timestamp": trace.timestamp.isoformat(),
        **{name: getattr(trace, name) for name in _AS_STORED},
        **_export_settings(record),
        "calls": [
            call.model_dump(mode="json", include=_CALL_FIELDS, exclude_defaults=True)
            for call in record.calls
        ],
        "scores": dict(sorted((score.name, score.value) for score in trace.scores.all())),
        "labels": [_export_label(label, trace) for label in trace.labels.all()],
    }


def _export_settings(record: TraceRecord) -> dict[str, Any]:
    """Return the whole trace's settings, and their history where it says more than they do."""
    history = record.request_settings_history
    if not history:
        return {}
    fields = {"request_settings": history[max(history)].as_request()}
    if list(history) != record.conversation.turns[-1:]:
        by_turn = {str(turn): history[turn].as_request() for turn in sorted(history)}
        fields["request_settings_history"] = by_turn
    return fields


def _export_label(label: Label, trace: Trace) -> dict[str, Any]:
    grown = label.last_turn not in (None, *trace.conversation.turns[-1:])
    return (
        {
            "id": label.external_id,
            "verdict": label.verdict,
            "turn": label.turn,
            "note": label.note or None,
            "reason": label.reason or None,
            "correction": label.correction or None,
            "corrected_call": label.corrected_call,
            "source": label.source,
            "evidence": label.evidence,
            "author": label.author,
            "created_at": label.created_at.isoformat(),
        }
        | ({"at_random": True} if label.at_random else {})
        | ({"last_turn": label.last_turn} if grown else {})
    )


def _verdicts(trace: Trace) -> Verdicts:
    """Anyone's "bad" keeps a reply out. Only the project's training sources may correct one."""
    sources = trace.project.preferences.training_sources
    labels = [
        as_label(row)
        if row.source in sources and not row.evidence
        else replace(as_label(row), correction="", corrected_call=None)
        for row in trace.labels.all()
    ]
    return interpret(trace.conversation, labels)


def _json_lines(values: Iterable[object]) -> Iterator[str]:
    # ASCII, so that no reader breaks a line at U+2028, whatever its locale.
    return (json.dumps(value) + "\n" for value in values)


def _for_training(
    make: Callable[[Conversation, Verdicts], Iterable[object]],
) -> Callable[[Trace], Iterable[str]]:
    def lines(trace: Trace) -> Iterable[str]:
        return () if trace.incomplete else _json_lines(make(trace.conversation, _verdicts(trace)))

    return lines


def _csv(trace: Trace) -> Iterable[str]:
    label = max(trace.labels.all(), key=lambda row: as_label(row).authority, default=None)
    conversation = trace.conversation
    turn = label.turn if label and label.turn in conversation.turns else conversation.turns[-1]
    asked = [text_of(m) for m in conversation.messages[:turn] if m["role"] == "user"]
    said = ("verdict", "source", "turn", "note", "correction")
    tags, metadata, messages = (
        json.dumps(value, ensure_ascii=False) if value else ""
        for value in (trace.tags, trace.metadata, trace.messages)
    )
    cells = [
        *(trace.external_id, trace.timestamp.isoformat(), trace.model, trace.user_id),
        *(trace.session_id, trace.group, tags, asked[-1] if asked else ""),
        text_of(conversation.messages[turn]),
        *(getattr(label, name, None) for name in said),
        *(metadata, messages),
    ]
    return [csv_line(cells)]


def as_line(raw: Raw) -> str:
    if raw.format != "json":
        return json.dumps(otlp.raw_as_json(raw)) + "\n"
    # In JSON, a line break is never inside a string.
    return raw.data.decode(errors="replace").replace("\n", " ") + "\n"


def as_sent(trace: Trace) -> Iterable[str]:
    return (as_line(original.raw) for original in trace.originals.order_by("pk"))


@dataclass(frozen=True)
class Format:
    title: str
    lines: Callable[[Trace], Iterable[str]]
    extension: str = "jsonl"
    media_type: str = "application/x-ndjson"
    header: str = ""


FORMATS = {
    "tracewheel": Format("Tracewheel, with labels", lambda it: _json_lines([export_trace(it)])),
    "openai": Format("OpenAI fine-tuning, corrected", _for_training(fine_tuning_examples)),
    "preferences": Format("Preference pairs", _for_training(preference_pairs)),
    # Without the byte-order mark, Excel does not read UTF-8.
    "csv": Format("CSV", _csv, "csv", "text/csv; charset=utf-8", "\ufeff" + csv_line(_CSV_HEADER)),
    "raw": Format("As it was sent", as_sent),
}


def export(project: Project, wanted: TraceFilter, form: Format) -> Iterator[str]:
    """Oldest first."""
    if form.header:
        yield form.header
    for trace in loaded(project, matching(project, wanted, oldest_first=True)):
        yield from form.lines(trace)
