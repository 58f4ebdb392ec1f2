"""Writes the traces that match a filter as lines of text, in one of several formats."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from django.template.defaultfilters import pluralize

from learning.datasets.exports import fine_tuning_examples, preference_pairs
from learning.datasets.labels import Verdicts, interpret
from learning.errors import UserError
from learning.formats import otlp
from learning.formats.entries import RawRecord
from learning.formats.native import CallRecord, TraceRecord
from webapp.projects.models import Project
from webapp.traces.csv_export import CSV_HEADER, csv_lines
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Trace
from webapp.traces.originals import read_originals
from webapp.traces.records import record_of
from webapp.traces.search import matching_pks
from webapp.traces.verdicts import as_label

_BATCH_SIZE = 100
# A stored call has more fields, which no sender may set and no export shows.
_PUBLIC_CALL_FIELDS = set(CallRecord.model_fields)
_INCOMPLETE = "Incomplete: messages are missing or cut off."
_UNUSED_CORRECTION = (
    "Its correction is not used: it is overruled, changes nothing, is a live test's feedback, "
    "or is from a source that the project does not train on."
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


def _why_no_example(trace: Trace) -> str:
    if trace.incomplete:
        return _INCOMPLETE
    verdicts = _verdicts_for_export(trace)
    if verdicts.failed or verdicts.first_wrong_turn is not None:
        return _why_no_correction(trace, otherwise="Flagged bad, with no correction.")
    return "Every reply was sent with the weight 0."


def _why_no_pair(trace: Trace) -> str:
    if trace.incomplete:
        return _INCOMPLETE
    return _why_no_correction(trace, otherwise="No reply has a correction.")


def _why_no_correction(trace: Trace, otherwise: str) -> str:
    if any(label.correction or label.corrected_call for label in trace.labels.all()):
        return _UNUSED_CORRECTION
    return otherwise


def _why_no_original(trace: Trace) -> str:
    return "No record of its own is kept. One that gave several traces is kept with the first."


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
    why_left_out: Callable[[Trace], str] | None = None
    """It gives the reason why a trace has no line, if the format can leave traces out."""

    @property
    def can_leave_out(self) -> bool:
        return self.why_left_out is not None


FORMATS = {
    "tracewheel": ExportFormat("Tracewheel, with labels", _tracewheel_lines),
    "openai": ExportFormat(
        "OpenAI fine-tuning, corrected", _fine_tuning_lines, why_left_out=_why_no_example
    ),
    "preferences": ExportFormat("Preference pairs", _preference_lines, why_left_out=_why_no_pair),
    "csv": ExportFormat(
        "CSV",
        csv_lines,
        extension="csv",
        media_type="text/csv; charset=utf-8",
        header=CSV_HEADER,
    ),
    "raw": ExportFormat("As it was sent", raw_lines, why_left_out=_why_no_original),
}


@dataclass
class ExportTally:
    """How many traces an export has written, and how many it has left out for each reason."""

    written: int = 0
    left_out: Counter[str] = field(default_factory=Counter)

    def lines_of(self, trace: Trace, export_format: ExportFormat) -> list[str]:
        """Return a trace's lines, and count it."""
        lines = list(export_format.lines(trace))
        if not lines and export_format.why_left_out:
            self.left_out[export_format.why_left_out(trace)] += 1
        else:
            self.written += 1
        return lines

    @property
    def summary(self) -> str:
        left_out = self.left_out.total()
        return (
            f"{self.written:,} trace{pluralize(self.written)} in the file, {left_out:,} left out."
        )


def format_named(name: str) -> ExportFormat:
    """Return one of `FORMATS`, or raise a UserError that lists them."""
    if name not in FORMATS:
        raise UserError(f"The format must be one of {', '.join(FORMATS)}.")
    return FORMATS[name]


def export(
    project: Project,
    trace_filter: TraceFilter,
    export_format: ExportFormat,
    tally: ExportTally | None = None,
) -> Iterator[str]:
    """Yield the lines of a file of the matching traces, oldest first, and count them."""
    tally = tally or ExportTally()
    if export_format.header:
        yield export_format.header
    pks = matching_pks(project, trace_filter, oldest_first=True)
    for trace in load_traces(project, pks):
        yield from tally.lines_of(trace, export_format)
