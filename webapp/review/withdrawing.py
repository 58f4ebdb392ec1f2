"""Takes back labels and settlements. What a label had overruled counts again when it goes."""

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from webapp.core.errors import Conflict
from webapp.datasets.staleness import mark_stale
from webapp.projects.actions import audit
from webapp.review.models import Item, ItemState
from webapp.traces.bulk import flags_of
from webapp.traces.labels import withdraw_label
from webapp.traces.models import BulkJob, Label, Source

_FLAGS_PER_BATCH = 1000


def is_own(label: Label, username: str) -> bool:
    return label.source == Source.REVIEWER and label.author == username


def may_withdraw(label: Label, username: str, *, is_admin: bool) -> bool:
    """Say whether a reviewer may withdraw the label. No one may thin out a live test's evidence."""
    return is_own(label, username) or (is_admin and not label.evidence)


@transaction.atomic
def undo(*, item: Item) -> None:
    """Withdraw the item's label, and reserve the item again."""
    project = item.queue.project
    project.lock()
    item = Item.objects.select_related("label").get(pk=item.pk)
    _take_back_label(item)

    item.state = ItemState.RESERVED
    item.reserved_at = timezone.now()
    item.label = None
    item.verdict = ""
    item.save()
    mark_stale(project=project, traces=[item.trace_id])


def _take_back_label(item: Item) -> None:
    """Withdraw the item's label for good, and restore those that it overruled."""
    label = item.label
    if label is None:
        return

    if label.withdrawn:
        # Whichever answer overruled this one must not restore it, and inherits what it overruled.
        for winner in item.trace.items.all():
            if label.pk in winner.overruled:
                winner.overruled.remove(label.pk)
                winner.overruled += item.overruled
                winner.save(update_fields=["overruled"])
    else:
        withdraw_label(label=label)
        Label.history.filter(pk__in=item.overruled).update(withdrawn=False)
    item.overruled = []
    item.save(update_fields=["overruled"])


@transaction.atomic
def withdraw(*, label: Label, actor: str) -> None:
    """Withdraw a label of a stored trace. One's own answer in a queue is asked for again."""
    project = label.project
    project.lock()
    label.refresh_from_db(from_queryset=Label.history.all())
    if label.withdrawn or label.trace_id is None:
        return

    item = Item.objects.filter(trace=label.trace_id, label=label).first()
    if item and item.reviewer == actor:
        undo(item=item)
        return

    if item:
        _take_back_label(item)
    else:
        withdraw_label(label=label)
    mark_stale(project=project, traces=[label.trace_id])
    if not is_own(label, actor):
        audit(project, actor, "label.withdraw", label=label.pk, source=label.source)


@transaction.atomic
def unsettle(*, second: Item, actor: str) -> None:
    """Open a settled disagreement again, given its second answer, by restoring the losing label."""
    project = second.queue.project
    project.lock()
    pair = list(Item.objects.filter(Q(pk=second.pk) | Q(seconds=second)).distinct())
    for winner, loser in zip(pair, reversed(pair), strict=True):
        if loser.label_id and loser.label_id in winner.overruled:
            winner.overruled.remove(loser.label_id)
            winner.save(update_fields=["overruled"])
            Label.history.filter(pk=loser.label_id).update(withdrawn=False)
            mark_stale(project=project, traces=[second.trace_id])
            audit(project, actor, "review.unsettle", trace=second.trace.external_id)


def withdraw_bulk_flags(*, job: BulkJob, actor: str) -> int:
    """Withdraw the flags that a bulk action added, and return how many still counted."""
    if job.active:
        raise Conflict("This action is still flagging traces: stop it first.")

    # Short transactions let traces arrive meanwhile.
    flags = list(flags_of(job).filter(withdrawn=False).values_list("pk", "trace"))
    for start in range(0, len(flags), _FLAGS_PER_BATCH):
        trace_by_label = dict(flags[start : start + _FLAGS_PER_BATCH])
        with transaction.atomic():
            job.project.lock()
            Label.objects.filter(pk__in=trace_by_label).update(withdrawn=True)
            mark_stale(project=job.project, traces=trace_by_label.values())
    if flags:
        audit(job.project, actor, "labels.withdraw", labels=len(flags))
    return len(flags)
