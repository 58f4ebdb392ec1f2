from django.db import transaction

from learning.conversation import digest
from learning.errors import UserError
from learning.formats.native import FeedbackRecord, LabelRecord
from webapp.projects.errors import Conflict
from webapp.projects.models import Project
from webapp.traces.models import Label, Trace
from webapp.traces.search import find

_WORDS = ("verdict", "note", "correction", "source")


@transaction.atomic
def add_feedback(*, project: Project, record: FeedbackRecord) -> tuple[Label, bool]:
    """It may name a trace that has not arrived yet, or one turn by its reply's id."""
    # Without the lock, a trace and its feedback that arrive together could miss each other.
    project.lock()
    trace, named_turn = find(project, record.trace_id)
    label = _build(project, record.trace_id, record)
    label.turn = named_turn if record.turn is None else record.turn
    stored, new = _save_once(label, trace)
    if new and trace:
        _check_turn(stored, trace)
    return stored, new


@transaction.atomic
def add_label(*, trace: Trace, record: LabelRecord, author: str = "") -> Label:
    trace.project.lock()
    label = _build(trace.project, trace.external_id, record)
    label.author = author
    return _save_once(label, trace)[0]


def _build(project: Project, target: str, record: LabelRecord) -> Label:
    said = {
        "turn": record.turn,
        "verdict": record.verdict,
        "note": record.note or "",
        "correction": (record.correction or "").strip(),
        "source": record.source,
    }
    external_id = record.id or digest([target, said])
    return Label(
        project=project, external_id=external_id, target=target, evidence=record.evidence, **said
    )


def _save_once(label: Label, trace: Trace | None) -> tuple[Label, bool]:
    """The stored label, and whether it is new."""
    known = label.project.labels.filter(external_id=label.external_id).first()
    if known is None:
        if trace:
            _attach(label, trace)
        label.save()
        return label, True
    same_trace = known.target == label.target or (trace is not None and known.trace == trace)
    same_words = all(getattr(known, name) == getattr(label, name) for name in _WORDS)
    if not (same_trace and same_words and label.turn in (None, known.turn)):
        raise Conflict(f"The feedback id {label.external_id} already says something else.")
    return known, False


def attach_early_labels(trace: Trace) -> None:
    for label in trace.project.labels.filter(trace=None, target=trace.external_id):
        _attach(label, trace)
        label.save()


def _attach(label: Label, trace: Trace) -> None:
    label.trace, label.policy_version = trace, trace.policy_version
    turns = trace.conversation.turns
    # Pinned now, a verdict on the only turn stays with that turn when the conversation grows.
    if label.turn is None and len(turns) == 1:
        label.turn = turns[0]
    if label.turn is not None:
        label.evidence |= trace.calls.filter(turn=label.turn, evidence_source=label.source).exists()


def _check_turn(label: Label, trace: Trace) -> None:
    turns = trace.conversation.turns
    if label.turn is None and label.correction:
        raise UserError(f"A correction needs `turn`: the assistant's messages are at {turns}.")
    # A turn past the end is allowed, since the conversation's continuation may be on its way.
    if label.turn is not None and label.turn < len(trace.messages) and label.turn not in turns:
        raise UserError(f"Message {label.turn} is not the assistant's: its turns are {turns}.")
