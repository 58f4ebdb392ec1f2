"""Writes the traces that match a filter as lines of text, in one of several formats."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from learning.datasets.exports import fine_tuning_examples, preference_pairs
from learning.datasets.labels import Verdicts, interpret
from learning.formats import otlp
from learning.formats.entries import RawRecord
from learning.formats.native import CallRecord, TraceRecord
from learning.formats.table import csv_line
from learning.types import Message, text_of
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Trace
from webapp.traces.originals import read_originals
from webapp.traces.records import record_of
from webapp.traces.search import matching_pks
from webapp.traces.verdicts import as_label

_BATCH_SIZE = 100
# A stored call has more fields, which no sender may set and no export shows.
_PUBLIC_CALL_FIELDS = set(CallRecord.model_fields)
# Without this, Excel does not read UTF-8.
_BYTE_ORDER_MARK = "\ufeff"
_CSV_COLUMNS = (
    "id",
    "timestamp",
    "model",
    "user_id",
    "session_id",
    "group",
    "tags",
    "input",
    "output",
    "verdict",
    "label_source",
    "turn",
    "note",
    "correction",
    "metadata",
    "messages",
)


def load_traces(project: Project, pks: Iterable[int]) -> Iterator[Trace]:
    """Yield traces with their labels, calls and scores, in the order of `pks`.

    They are read a batch at a time, and one that has been deleted meanwhile is skipped.
    """
    remaining = iter(pks)
    while batch := list(islice(remaining, _BATCH_SIZE)):
        traces = project.traces.prefetch_related("labels", "calls", "scores").in_bulk(batch)
        for pk in batch:
            if pk in traces:
                yield traces[pk]


def export_trace(trace: Trace) -> dict[str, Any]:
    """Return a trace in the webhook's format, which imports back whole.

    `webapp.datasets.responses.TraceResponse` describes the fields.
    """
    record = record_of(trace)
    calls = [
        call.model_dump(mode="json", include=_PUBLIC_CALL_FIELDS, exclude_defaults=True)
        for call in record.calls
    ]
    scores = [(score.name, score.value) for score in trace.scores.all()]
    labels = [_export_label(label, trace) for label in trace.labels.all()]
    return {
        "id": trace.external_id,
        "timestamp": trace.timestamp.isoformat(),
        "messages": trace.messages,
        "tools": trace.tools,
        "model": trace.model,
        "session_id": trace.session_id,
        "user_id": trace.user_id,
        "group": trace.group,
        "tags": trace.tags,
        "metadata": trace.metadata,
        "warnings": trace.warnings,
        "split": trace.split,
        "incomplete": trace.incomplete,
        **_export_settings(record),
        "calls": calls,
        "scores": dict(sorted(scores)),
        "labels": labels,
    }


def _export_settings(record: TraceRecord) -> dict[str, Any]:
    """Return the whole trace's settings, and their history where it says more than they do."""
    history = record.request_settings_history
    if not history:
        return {}
    latest = history[max(history)]
    fields = {"request_settings": latest.as_request()}
    if list(history) != record.conversation.turns[-1:]:
        by_turn = {str(turn): history[turn].as_request() for turn in sorted(history)}
        fields["request_settings_history"] = by_turn
    return fields


def _export_label(label: Label, trace: Trace) -> dict[str, Any]:
    fields = {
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
    if label.at_random:
        fields["at_random"] = True
    # An import assumes the last turn, so this matters only once the conversation has grown.
    if label.last_turn is not None and label.last_turn not in trace.conversation.turns[-1:]:
        fields["last_turn"] = label.last_turn
    return fields


def _verdicts_for_export(trace: Trace) -> Verdicts:
    """Interpret a trace's labels for an export that will be trained on.

    Anyone's "bad" keeps a reply out, but only the project's training sources may correct one.
    """
    sources = trace.project.preferences.training_sources
    labels = []
    for row in trace.labels.all():
        label = as_label(row)
        if row.evidence or row.source not in sources:
            label = replace(label, correction="", corrected_call=None)
        labels.append(label)
    return interpret(trace.conversation, labels)


def _json_line(value: object) -> str:
    # It is ASCII, so that no reader breaks a line at U+2028, whatever its locale.
    return json.dumps(value) + "\n"


def _tracewheel_lines(trace: Trace) -> Iterable[str]:
    return [_json_line(export_trace(trace))]


def _fine_tuning_lines(trace: Trace) -> Iterable[str]:
    if trace.incomplete:
        return []
    examples = fine_tuning_examples(trace.conversation, _verdicts_for_export(trace))
    return map(_json_line, examples)


def _preference_lines(trace: Trace) -> Iterable[str]:
    if trace.incomplete:
        return []
    pairs = preference_pairs(trace.conversation, _verdicts_for_export(trace))
    return map(_json_line, pairs)


def _csv_lines(trace: Trace) -> Iterable[str]:
    """Return one row, which shows the label with the most authority and the turn that it names."""
    conversation = trace.conversation
    label = max(trace.labels.all(), key=lambda row: as_label(row).authority, default=None)
    turn = conversation.turns[-1]
    label_cells: list[object] = [None, None, None, None, None]
    if label:
        label_cells = [label.verdict, label.source, label.turn, label.note, label.correction]
        if label.turn in conversation.turns:
            turn = label.turn

    cells = [
        trace.external_id,
        trace.timestamp.isoformat(),
        trace.model,
        trace.user_id,
        trace.session_id,
        trace.group,
        _json_cell(trace.tags),
        _last_user_text(conversation.messages[:turn]),
        text_of(conversation.messages[turn]),
        *label_cells,
        _json_cell(trace.metadata),
        _json_cell(trace.messages),
    ]
    return [csv_line(cells)]


def _json_cell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""


def _last_user_text(messages: list[Message]) -> str:
    for message in reversed(messages):
        if message["role"] == "user":
            return text_of(message)
    return ""


def raw_line(raw: RawRecord) -> str:
    """Return a record as it was sent, as one line of JSON."""
    if raw.format != "json":
        return _json_line(otlp.raw_as_json(raw))
    # In JSON, a line break is never inside a string.
    return raw.data.decode(errors="replace").replace("\n", " ") + "\n"


def raw_lines(trace: Trace) -> Iterable[str]:
    """Return the records that a trace was made from, as they were sent."""
    originals = read_originals(trace.originals.order_by("pk"))
    return (raw_line(raw) for _, raw in originals)


@dataclass(frozen=True)
class ExportFormat:
    """One way of writing traces to a file."""

    title: str
    lines: Callable[[Trace], Iterable[str]]
    extension: str = "jsonl"
    media_type: str = "application/x-ndjson"
    header: str = ""


FORMATS = {
    "tracewheel": ExportFormat("Tracewheel, with labels", _tracewheel_lines),
    "openai": ExportFormat("OpenAI fine-tuning, corrected", _fine_tuning_lines),
    "preferences": ExportFormat("Preference pairs", _preference_lines),
    "csv": ExportFormat(
        "CSV",
        _csv_lines,
        extension="csv",
        media_type="text/csv; charset=utf-8",
        header=_BYTE_ORDER_MARK + csv_line(_CSV_COLUMNS),
    ),
    "raw": ExportFormat("As it was sent", raw_lines),
}


def export(
    project: Project,
    trace_filter: TraceFilter,
    export_format: ExportFormat,
) -> Iterator[str]:
    """Yield the lines of a file of the matching traces, oldest first."""
    if export_format.header:
        yield export_format.header
    pks = matching_pks(project, trace_filter, oldest_first=True)
    for trace in load_traces(project, pks):
        yield from export_format.lines(trace)
