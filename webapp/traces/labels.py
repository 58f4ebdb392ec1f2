"""Adds and withdraws labels, which come as feedback, from reviewers or with a trace."""

from typing import Any

from django.db import transaction
from django.db.models import prefetch_related_objects
from django.utils import timezone

from learning.errors import UserError
from learning.formats.native import FeedbackRecord, LabelRecord, TraceRecord
from learning.types import digest
from webapp.core.errors import Conflict, Forbidden
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.claims import claim, write_with_claims
from webapp.traces.lookups import find_trace
from webapp.traces.masking import mask_record
from webapp.traces.models import Label, Source, Trace
from webapp.traces.records import StoredCall, record_of

_COLUMNS = [field.attname for field in Label._meta.concrete_fields if not field.primary_key]
_CONTENT_FIELDS = ("verdict", "note", "reason", "correction", "corrected_call", "source")


def check_source(source: str, *, trusted: bool) -> None:
    """Raise `Forbidden` if a key without the admin scope speaks for anyone but an end user."""
    if source != Source.USER and not trusted:
        raise Forbidden(f"The source {source} needs a key with the scope admin.")


def has_early_labels(project: Project) -> bool:
    """Say whether any feedback has come before its trace. Every batch of ingest asks this."""
    rows = database.select(
        f"SELECT 1 FROM {Label._meta.db_table} WHERE project_id = %s AND trace_id IS NULL LIMIT 1",
        [project.pk],
    )
    return bool(rows)


def add_feedback(*, project: Project, record: FeedbackRecord) -> tuple[Label, bool]:
    """Store feedback, and return its label and whether that is new.

    Feedback may name a trace that has not arrived yet, or one turn by its reply's id.
    """
    return write_with_claims(project, lambda: _store_feedback(project, record))


def _store_feedback(project: Project, record: FeedbackRecord) -> tuple[Label, bool]:
    label = build_label(project, record.trace_id, LabelRecord(**dict(record)))
    # Without these claims, a trace and its feedback that arrive together could miss each other.
    claim([f"id {record.trace_id}", f"label {label.external_id}"])
    trace, named_turn = find_trace(project, record.trace_id)
    label.turn = named_turn if record.turn is None else record.turn

    label, created = _get_or_save(label, trace)
    if created and trace:
        _check_turn(label, trace)
    return label, created


@transaction.atomic
def add_label(*, trace: Trace, record: LabelRecord) -> Label:
    """Label a stored trace. A repeat gives the label that is already stored."""
    trace.project.lock()
    label = build_label(trace.project, trace.external_id, record)
    label, _ = _get_or_save(label, trace)
    _check_turn(label, trace)
    return label


def add_new_labels(*, project: Project, labels: list[tuple[Trace, LabelRecord]]) -> None:
    """Store labels whose ids are new, and whose turns are the assistant's, on claimed traces."""
    prefetch_related_objects([trace for trace, _ in labels], "calls")
    rows = []
    for trace, record in labels:
        label = build_label(project, trace.external_id, record)
        attach_label(label, trace.pk, record_of(trace))
        rows.append(label_row(label))
    database.insert(Label, rows)


def label_row(label: Label) -> dict[str, Any]:
    """Return an unsaved label as `database.insert` takes it."""
    return {name: getattr(label, name) for name in _COLUMNS}


def withdraw_label(*, label: Label) -> None:
    """Stop a label from counting. It stays in the history."""
    Label.objects.filter(pk=label.pk).update(withdrawn=True)


def build_label(project: Project, target: str, record: LabelRecord) -> Label:
    """Return an unsaved label for the trace or call whose id is `target`.

    A label that has no id gets a digest of its content, which is part of the stored format.
    """
    record = mask_record(project.masker, record)
    content: dict[str, Any] = {
        "turn": record.turn,
        "verdict": record.verdict,
        "note": record.note or "",
        "correction": (record.correction or "").strip(),
        "source": record.source,
    }
    # These two are in the digest only where they are given, so a label without them keeps its id.
    if record.reason:
        content["reason"] = record.reason
    if record.corrected_call:
        content["corrected_call"] = record.corrected_call.model_dump()

    return Label(
        project=project,
        external_id=record.id or digest([target, content]),
        target=target,
        evidence=record.evidence,
        at_random=record.at_random,
        last_turn=record.last_turn,
        author=record.author,
        created_at=record.created_at or timezone.now(),
        **content,
    )


def says_the_same(stored: Label, label: Label) -> bool:
    """Say whether a label only repeats a stored one. It may leave the turn unnamed."""
    for name in _CONTENT_FIELDS:
        if getattr(stored, name) != getattr(label, name):
            return False
    return label.turn is None or label.turn == stored.turn


def _get_or_save(label: Label, trace: Trace | None) -> tuple[Label, bool]:
    """Save a label unless its id is stored. Return the stored label, and whether it is new."""
    stored = Label.history.filter(project=label.project, external_id=label.external_id).first()
    if stored is None:
        if trace:
            attach_label(label, trace.pk, record_of(trace))
        label.save()
        return label, True

    same_target = stored.target == label.target
    same_trace = trace is not None and stored.trace_id == trace.pk
    if (same_target or same_trace) and says_the_same(stored, label):
        return stored, False
    raise Conflict(f"The feedback id {label.external_id} already says something else.")


def attach_label(label: Label, trace_pk: int, trace: TraceRecord) -> None:
    """Point a label at its trace, and fill in what follows from the trace. This does not save."""
    conversation = trace.conversation
    label.trace_id = trace_pk
    label.prompt_version = conversation.prompt_version

    # A verdict on the only turn is pinned to it, so that it stays there if the conversation grows.
    if label.turn is None and len(conversation.turns) == 1:
        label.turn = conversation.turns[0]
    if label.turn is not None:
        label.last_turn = None
    elif label.last_turn is None:
        label.last_turn = max(conversation.turns, default=None)

    if _decides_live_test(label, trace):
        label.evidence = True


def _decides_live_test(label: Label, trace: TraceRecord) -> bool:
    """Say whether the label's turn was served in a live test that the label's source decides."""
    return any(
        isinstance(call, StoredCall)
        and call.turn == label.turn
        and call.evidence_source == label.source
        for call in trace.calls
    )


def _check_turn(label: Label, trace: Trace) -> None:
    turns = trace.conversation.turns
    if label.turn is None:
        if label.correction or label.corrected_call:
            raise UserError(f"A correction needs `turn`: the assistant's messages are at {turns}.")
        return
    # A turn past the end is allowed, since the conversation's continuation may be on its way.
    if label.turn < len(trace.messages) and label.turn not in turns:
        raise UserError(f"Message {label.turn} is not the assistant's: its turns are {turns}.")
