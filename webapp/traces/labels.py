from django.db import transaction

from learning.conversation import digest
from learning.errors import UserError
from learning.formats.native import LabelRecord
from webapp.projects.errors import Conflict
from webapp.projects.models import Project
from webapp.traces.models import Label, Trace
from webapp.traces.search import find


@transaction.atomic
def add_label(
    *,
    project: Project,
    target: str,
    record: LabelRecord,
    author: str = "",
    trace: Trace | None = None,
) -> tuple[Label, bool]:
    """The label, and whether it is new.

    `target` may name a trace that has not arrived yet, or one turn by its reply's id. A caller
    that means a whole trace gives `trace`, since a trace's id is also its first reply's.
    """
    # Without the lock, a trace and its feedback that arrive together could miss each other.
    project.lock()
    trace, named_turn = (trace, None) if trace else find(project, target)
    said = {
        "verdict": record.verdict,
        "note": record.note or "",
        "correction": (record.correction or "").strip(),
        "source": record.source,
    }
    external_id = record.id or digest([target, record.turn, said])
    if known := project.labels.filter(external_id=external_id).first():
        same_place = known.target == target or (trace is not None and known.trace == trace)
        if not same_place or any(getattr(known, name) != value for name, value in said.items()):
            raise Conflict(f"The feedback id {external_id} already says something else.")
        return known, False

    turn = named_turn if record.turn is None else record.turn
    label = Label(
        project=project, external_id=external_id, target=target, turn=turn, author=author, **said
    )
    if trace:
        _attach(label, trace)
        _check_turn(label, trace)
    label.save()
    return label, True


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


def _check_turn(label: Label, trace: Trace) -> None:
    turns = trace.conversation.turns
    if label.turn is None and label.correction:
        raise UserError(f"A correction needs `turn`: the assistant's messages are at {turns}.")
    # A turn past the end is allowed, since the conversation's continuation may be on its way.
    if label.turn is not None and label.turn < len(trace.messages) and label.turn not in turns:
        raise UserError(f"Message {label.turn} is not the assistant's: its turns are {turns}.")
