"""When calls change their trace or their turn, what is attached to them follows."""

from dataclasses import dataclass

from learning.formats.native import CallRecord
from webapp.traces.drafts import Draft
from webapp.traces.models import Label, Original, Score


@dataclass(frozen=True)
class Place:
    draft: Draft
    turn: int


Moves = list[tuple[CallRecord, Place]]
"""All the calls that a trace had, in order, each with its new place."""


def move_belongings(moves: dict[Draft, Moves]) -> None:
    stirred = {
        home.pk: calls
        for home, calls in moves.items()
        if any(place != Place(home, call.turn) for call, place in calls)
    }
    if not stirred:
        return
    # All are read before any moves, or one that moves into a stirred trace would move again.
    labels = list(Label.history.filter(trace__in=stirred))
    originals = list(Original.objects.filter(trace__in=stirred).only("trace", "key"))
    for label in labels:
        _move_label(label, stirred[label.trace_id or 0])
    for original in originals:
        calls = stirred[home := original.trace_id or 0]
        own = (place for call, place in calls if original.key in (call.key, *call.aliases))
        if (heir := next((place.draft.pk for place in own), _heir(calls))) != home:
            Original.objects.filter(pk=original.pk).update(trace=heir)
    for home, calls in stirred.items():
        if (heir := _heir(calls)) != home:
            taken = Score.objects.filter(trace=heir).values("name")
            Score.objects.filter(trace=home).exclude(name__in=taken).update(trace=heir)


def _heir(calls: Moves) -> int:
    """Who gets what belongs to the whole conversation: the trace that has its last call."""
    return calls[-1][1].draft.pk


def _move_label(label: Label, calls: Moves) -> None:
    label.trace_id = _heir(calls)
    # A turn that no call wrote moves with the first call that held it.
    for call, place in calls:
        if label.turn is not None and label.turn <= call.turn:
            label.trace_id = place.draft.pk
            label.turn = label.turn + place.turn - call.turn
            break
    label.save(update_fields=["trace", "turn"])
