"""What a reviewer does with an item. A repeat of any of these changes nothing."""

import uuid

from django.db import transaction
from django.utils import timezone

from learning.formats.native import LabelRecord
from webapp.core.errors import Conflict
from webapp.datasets.staleness import mark_stale
from webapp.projects.actions import audit
from webapp.review.models import Item, ItemState, Priority
from webapp.traces.labels import add_label, build_label, says_the_same, withdraw_label
from webapp.traces.models import Label, Source


def _locked(item: Item) -> Item:
    item.queue.project.lock()
    return Item.objects.select_related("trace", "label").get(pk=item.pk)


@transaction.atomic
def answer(*, item: Item, record: LabelRecord) -> None:
    if (item := _locked(item)).state != ItemState.ANSWERED:
        own = record.model_copy(
            update={"id": record.id or uuid.uuid4().hex, "author": item.reviewer}
        )
        item.label = add_label(trace=item.trace, record=own)
        item.verdict = record.verdict
        if item.queue.priority == Priority.DISPUTED:
            against = item.trace.labels.filter(source=Source.REVIEWER).exclude(
                verdict=record.verdict
            )
            item.overruled = list(against.values_list("pk", flat=True))
            against.update(withdrawn=True)
        item.state = ItemState.ANSWERED
        item.save()
    elif not (
        item.label and says_the_same(item.label, build_label(item.queue.project, "", record))
    ):
        raise Conflict(
            f"You have answered this otherwise already ({item.verdict}): undo that first, or add "
            "this flag on the conversation's own page."
        )


@transaction.atomic
def skip(*, item: Item) -> None:
    if (item := _locked(item)).state == ItemState.RESERVED:
        item.state = ItemState.SKIPPED
        item.save()


@transaction.atomic
def undo(*, item: Item) -> None:
    if label := (item := _locked(item)).label:
        withdraw_label(label=label)
    item.state = ItemState.RESERVED
    item.label = None
    item.verdict = ""
    Label.history.filter(pk__in=item.overruled).update(withdrawn=False)
    item.reserved_at = timezone.now()
    item.overruled = []
    item.save()
    mark_stale(project=item.queue.project, traces=[item.trace_id])


@transaction.atomic
def undo_flag(*, label: Label) -> None:
    """Withdraw a flag, with the item that it answered if there is one."""
    label.project.lock()
    if item := Item.objects.filter(label=label).first():
        undo(item=item)
    elif label.trace_id:
        withdraw_label(label=label)
        mark_stale(project=label.project, traces=[label.trace_id])


@transaction.atomic
def settle(*, winner: Item, actor: str) -> None:
    """Withdraws the label that disagrees with this item's."""
    winner = _locked(winner)
    if winner.label is None or winner.label.withdrawn:
        raise Conflict("This disagreement has been settled the other way already.")
    for other in [winner.second_to, *winner.seconds.all()]:
        if other and other.label and other.verdict != winner.verdict and not other.label.withdrawn:
            withdraw_label(label=other.label)
            mark_stale(project=winner.queue.project, traces=[winner.trace_id])
            details = {"trace": winner.trace.external_id, "verdict": winner.verdict}
            audit(winner.queue.project, actor, "review.settle", **details)
