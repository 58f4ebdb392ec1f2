"""Reads stored labels through `learning.datasets.labels`, which says what they imply."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from learning.datasets import labels
from learning.datasets.labels import Verdicts, interpret
from learning.types.tool_calls import ToolCall
from webapp.traces.models import Label, Trace, Verdict


def as_label(row: Label) -> labels.Label:
    """Return a stored label as the library's own type."""
    corrected_call = None
    if row.corrected_call:
        corrected_call = ToolCall(row.corrected_call["name"], row.corrected_call["arguments"])
    return labels.Label(
        id=row.pk,
        good=row.verdict == Verdict.GOOD,
        source=row.source,
        turn=row.turn,
        last_turn=row.last_turn,
        note=row.note,
        correction=row.correction,
        corrected_call=corrected_call,
        from_form=bool(row.author),
    )


def verdicts_on(trace: Trace, sources: Collection[str]) -> Verdicts:
    """Interpret the labels from these sources. A live test's feedback is left out."""
    rows = [row for row in trace.labels.all() if row.source in sources and not row.evidence]
    return interpret(trace.conversation, [as_label(row) for row in rows])


def standing_by_trace(rows: Iterable[Label]) -> dict[int, list[labels.Label]]:
    """Return each trace's labels that no other among `rows` overrules, by its primary key."""
    by_trace = defaultdict[int, list[labels.Label]](list)
    for row in rows:
        if row.trace_id:
            by_trace[row.trace_id].append(as_label(row))
    return {pk: labels.standing_labels(trace_labels) for pk, trace_labels in by_trace.items()}
