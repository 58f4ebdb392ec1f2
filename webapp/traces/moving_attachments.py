"""Moves labels, originals and scores after their calls, when calls change their trace or turn."""

from dataclasses import dataclass

from learning.formats.native import CallRecord
from webapp.traces.drafts import TraceDraft
from webapp.traces.models import Label, Original, Score
from webapp.traces.originals import move_originals


@dataclass(frozen=True)
class CallPosition:
    """The trace that a call is in, and the turn that it wrote there."""

    draft: TraceDraft
    turn: int


Moves = list[tuple[CallRecord, CallPosition]]
"""All the calls that a trace had, in order, each with its new position."""


def move_attachments(moves_by_draft: dict[TraceDraft, Moves]) -> None:
    """Move what was attached to these traces to where their calls have gone."""
    moves_by_pk = {}
    for draft, moves in moves_by_draft.items():
        if any(position != CallPosition(draft, call.turn) for call, position in moves):
            moves_by_pk[draft.pk] = moves
    if not moves_by_pk:
        return

    # All are read before any is moved, or one that moves into another of these would move again.
    labels = list(Label.history.filter(trace__in=moves_by_pk))
    originals = list(Original.objects.filter(trace__in=moves_by_pk).only("trace", "key"))

    for label in labels:
        _move_label(label, moves_by_pk[label.trace_id or 0])
    move_originals(
        {
            original: _new_trace_pk(original, moves_by_pk[original.trace_id or 0])
            for original in originals
        }
    )
    for trace_pk, moves in moves_by_pk.items():
        _move_scores(trace_pk, moves)


def _successor_pk(moves: Moves) -> int:
    """Return the trace that has the last call. It gets what belongs to the whole conversation."""
    _, position = moves[-1]
    return position.draft.pk


def _move_label(label: Label, moves: Moves) -> None:
    label.trace_id = _successor_pk(moves)
    # A turn that no call wrote moves with the first call that held it.
    for call, position in moves:
        if label.turn is not None and label.turn <= call.turn:
            label.trace_id = position.draft.pk
            label.turn += position.turn - call.turn
            break
    label.save(update_fields=["trace", "turn"])


def _new_trace_pk(original: Original, moves: Moves) -> int:
    for call, position in moves:
        if original.key == call.key or original.key in call.aliases:
            return position.draft.pk
    return _successor_pk(moves)


def _move_scores(trace_pk: int, moves: Moves) -> None:
    new_pk = _successor_pk(moves)
    if new_pk == trace_pk:
        return
    names_in_use = Score.objects.filter(trace=new_pk).values("name")
    scores = Score.objects.filter(trace=trace_pk).exclude(name__in=names_in_use)
    scores.update(trace=new_pk)
