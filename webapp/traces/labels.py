from typing import Any

from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.formats.native import FeedbackRecord, LabelRecord, TraceRecord
from learning.types import digest
from webapp.core.errors import Conflict, Forbidden
from webapp.projects.models import Project
from webapp.traces.lookups import find
from webapp.traces.masking import masked
from webapp.traces.models import Label, Source, Trace
from webapp.traces.records import StoredCall, record_of

_WORDS = ("verdict", "note", "reason", "correction", "corrected_call", "source")


def check_source(source: str, *, trusted: bool) -> None:
    if source != Source.USER and not trusted:
        raise Forbidden(f"The source {source} needs a key with the scope admin.")


@transaction.atomic
def add_feedback(*, project: Project, record: FeedbackRecord) -> tuple[Label, bool]:
    """It may name a trace that has not arrived yet, or one turn by its reply's id."""
    # Without the lock, a trace and its feedback that arrive together could miss each other.
    project.lock()
    trace, named_turn = find(project, record.trace_id)
    label = build_label(project, record.trace_id, LabelRecord(**dict(record)))
    label.turn = named_turn if record.turn is None else record.turn
    stored, new = _save_once(label, trace)
    if new and trace:
        _check_turn(stored, trace)
    return stored, new


@transaction.atomic
def add_label(*, trace: Trace, record: LabelRecord) -> Label:
    trace.project.lock()
    label = _save_once(build_label(trace.project, trace.external_id, record), trace)[0]
    _check_turn(label, trace)
    return label


def withdraw_label(*, label: Label) -> None:
    Label.objects.filter(pk=label.pk).update(withdrawn=True)


def build_label(project: Project, target: str, record: LabelRecord) -> Label:
    record = masked(project.masker, record)
    said: dict[str, Any] = {
        "turn": record.turn,
        "verdict": record.verdict,
        "note": record.note or "",
        "correction": (record.correction or "").strip(),
        "source": record.source,
    }
    call = record.corrected_call and record.corrected_call.model_dump()
    # Only where they are given, so that a label without them keeps its id.
    said |= {name: it for name, it in (("reason", record.reason), ("corrected_call", call)) if it}
    return Label(
        project=project,
        external_id=record.id or digest([target, said]),
        target=target,
        evidence=record.evidence,
        at_random=record.at_random,
        last_turn=record.last_turn,
        author=record.author,
        created_at=record.created_at or timezone.now(),
        **said,
    )


def says_the_same(known: Label, label: Label) -> bool:
    same_words = all(getattr(known, name) == getattr(label, name) for name in _WORDS)
    return same_words and label.turn in (None, known.turn)


def _save_once(label: Label, trace: Trace | None) -> tuple[Label, bool]:
    """The stored label, and whether it is new."""
    known = Label.history.filter(project=label.project, external_id=label.external_id).first()
    if known is None:
        if trace:
            attach(label, trace.pk, record_of(trace))
        label.save()
        return label, True
    same_trace = known.target == label.target or (trace is not None and known.trace_id == trace.pk)
    if not (same_trace and says_the_same(known, label)):
        raise Conflict(f"The feedback id {label.external_id} already says something else.")
    return known, False


def attach(label: Label, pk: int, trace: TraceRecord) -> None:
    conversation = trace.conversation
    label.trace_id = pk
    label.prompt_version = conversation.prompt_version
    # Pinned now, a verdict on the only turn stays with that turn when the conversation grows.
    if label.turn is None and len(conversation.turns) == 1:
        label.turn = conversation.turns[0]
    if label.turn is not None:
        label.last_turn = None
    elif label.last_turn is None:
        label.last_turn = max(conversation.turns, default=None)
    label.evidence |= any(
        isinstance(call, StoredCall)
        and (call.turn, call.evidence_source) == (label.turn, label.source)
        for call in trace.calls
    )


def _check_turn(label: Label, trace: Trace) -> None:
    turns = trace.conversation.turns
    if label.turn is None and (label.correction or label.corrected_call):
        raise UserError(f"A correction needs `turn`: the assistant's messages are at {turns}.")
    # A turn past the end is allowed, since the conversation's continuation may be on its way.
    if label.turn is not None and label.turn < len(trace.messages) and label.turn not in turns:
        raise UserError(f"Message {label.turn} is not the assistant's: its turns are {turns}.")
