"""Stored labels as the review pages show them."""

from collections.abc import Iterable
from copy import copy

from learning.datasets.labels import standing_labels
from learning.types import Reply
from webapp.traces.models import Label, Source, Trace, Verdict
from webapp.traces.verdicts import as_label


def as_shown(trace: Trace, label: Label) -> Label:
    """Return a copy of the label, without a correction that only repeats its reply."""
    if label.turn is None or label.turn not in trace.conversation.turns:
        return label
    recorded = Reply.of(trace.messages[label.turn])
    text, call = as_label(label).changes(recorded, trace.tools)
    shown = copy(label)
    shown.correction = text
    shown.corrected_call = label.corrected_call if call else None
    return shown


def standing_rows(rows: Iterable[Label]) -> list[Label]:
    """Return those of one trace's labels that no other of them overrules, in their order."""
    rows = list(rows)
    standing = {label.id for label in standing_labels(map(as_label, rows))}
    return [row for row in rows if row.pk in standing]


def judges_verdict(trace: Trace) -> Label | None:
    """Return the judge's latest standing label that finds a fault, or else its latest."""
    standing = standing_rows(trace.labels.filter(source=Source.JUDGE))
    for label in reversed(standing):
        if label.verdict == Verdict.BAD:
            return label
    return standing[-1] if standing else None
