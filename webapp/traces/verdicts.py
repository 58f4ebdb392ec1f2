"""Reads stored labels through the one function that says what they imply."""

from collections.abc import Collection, Iterable

from learning.datasets import labels
from learning.datasets.labels import Verdicts, interpret
from learning.types.tool_calls import ToolCall
from webapp.traces.models import Label, Trace, Verdict


def as_label(row: Label) -> labels.Label:
    call = row.corrected_call
    return labels.Label(
        id=row.pk,
        good=row.verdict == Verdict.GOOD,
        source=row.source,
        turn=row.turn,
        last_turn=row.last_turn,
        note=row.note,
        correction=row.correction,
        corrected_call=ToolCall(call["name"], call["arguments"]) if call else None,
        from_form=bool(row.author),
    )


def verdicts_on(trace: Trace, sources: Collection[str]) -> Verdicts:
    """Interpret the labels from these sources. A live test's feedback is left out."""
    rows = (row for row in trace.labels.all() if row.source in sources and not row.evidence)
    return interpret(trace.conversation, map(as_label, rows))


def standing_by_trace(rows: Iterable[Label]) -> dict[int, list[labels.Label]]:
    """Return each trace's labels that no other among `rows` overrules."""
    by_trace: dict[int, list[labels.Label]] = {}
    for row in rows:
        if row.trace_id:
            by_trace.setdefault(row.trace_id, []).append(as_label(row))
    return {trace: labels.standing_labels(own) for trace, own in by_trace.items()}
