"""What a reviewer does with an item. A repeat of any of these changes nothing."""

import uuid

from django.db import transaction

from learning.formats.native import LabelRecord
from webapp.core.errors import Conflict
from webapp.datasets.staleness import mark_stale
from webapp.projects.actions import audit
from webapp.review.models import Item, ItemState, Priority
from webapp.traces.labels import add_label, build_label, says_the_same, withdraw_label
from webapp.traces.models import Source


def _locked(item: Item) -> Item:
    """Lock the item's project, and return the item as it is stored at that moment."""
    item.queue.project.lock()
    return Item.objects.select_related("trace", "label").get(pk=item.pk)


@transaction.atomic
def answer(*, item: Item, record: LabelRecord) -> None:
    """Store the reviewer's label. Raise Conflict if the item has a different answer already."""
    item = _locked(item)
    if item.state == ItemState.ANSWERED:
        if _repeats_answer(item, record):
            return
        raise Conflict(
            f"You have answered this otherwise already ({item.verdict}): undo that first, or add "
            "this flag on the conversation's own page."
        )

    label_id = record.id or uuid.uuid4().hex
    signed_record = record.model_copy(update={"id": label_id, "author": item.reviewer})
    item.label = add_label(trace=item.trace, record=signed_record)
    item.verdict = record.verdict
    if item.queue.priority == Priority.DISPUTED:
        # This second look at a disputed trace overrules the reviewers who said otherwise.
        reviewer_labels = item.trace.labels.filter(source=Source.REVIEWER)
        opposing = reviewer_labels.exclude(verdict=record.verdict)
        item.overruled = list(opposing.values_list("pk", flat=True))
        opposing.update(withdrawn=True)
    item.state = ItemState.ANSWERED
    item.save()


def _repeats_answer(item: Item, record: LabelRecord) -> bool:
    if item.label is None:
        return False
    new_label = build_label(item.queue.project, "", record)
    return says_the_same(item.label, new_label)


@transaction.atomic
def skip(*, item: Item) -> None:
    """Pass over an item, so that this reviewer is not given its trace again in this queue."""
    item = _locked(item)
    if item.state == ItemState.RESERVED:
        item.state = ItemState.SKIPPED
        item.save()


@transaction.atomic
def settle(*, winner: Item, actor: str) -> None:
    """Settle a disagreement between two reviewers, by withdrawing the label that lost."""
    winner = _locked(winner)
    if winner.label is None or winner.label.withdrawn:
        raise Conflict("This disagreement has been settled the other way already.")

    project = winner.queue.project
    for other in [winner.second_to, *winner.seconds.all()]:
        if other is None or other.label is None:
            continue
        if other.label.withdrawn or not other.disagrees_with(winner):
            continue
        withdraw_label(label=other.label)
        winner.overruled.append(other.label.pk)
        winner.save(update_fields=["overruled"])
        mark_stale(project=project, traces=[winner.trace_id])
        audit(
            project,
            actor,
            "review.settle",
            trace=winner.trace.external_id,
            verdict=winner.verdict,
        )
