"""Gives each reviewer traces that no other has, apart from the deliberate overlap."""

import random
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from learning.errors import UserError
from webapp.core.errors import Conflict
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.review.models import Item, ItemState, Priority, Queue
from webapp.review.priorities import pool_of, verdicts_by, waiting
from webapp.traces.models import Source, Trace

RESERVATION = timedelta(minutes=15)
_DEFAULT_NAME = "All traces"


@transaction.atomic
def create_queue(*, queue: Queue, actor: str) -> Queue:
    queue.project.lock()
    if queue.project.queues.filter(name=queue.name, closed=False).exists():
        raise Conflict(f"There is already a queue named {queue.name}.")
    queue.save()
    audit(queue.project, actor, "queue.create", name=queue.name)
    return queue


@transaction.atomic
def close_queue(*, queue: Queue, actor: str) -> None:
    """Its labels and figures stay, and items in hand can still be answered."""
    queue.project.queues.filter(pk=queue.pk).update(closed=True)
    audit(queue.project, actor, "queue.close", name=queue.name)


def default_queue(project: Project) -> Queue:
    return project.queues.get_or_create(name=_DEFAULT_NAME, closed=False)[0]


def _held() -> Q:
    since = timezone.now() - RESERVATION
    return Q(state=ItemState.RESERVED, reserved_at__gt=since, queue__closed=False)


def item_in_hand(trace: Trace, reviewer: str) -> Item | None:
    return trace.items.filter(_held(), reviewer=reviewer).select_related("queue").first()


def _open_to_a_second(queue: Queue, reviewer: str) -> "QuerySet[Item]":
    taken = Item.objects.filter(_held() | Q(state=ItemState.ANSWERED), second_to=OuterRef("pk"))
    seen = Item.objects.filter(trace=OuterRef("trace"), reviewer=reviewer)
    # A queue of failures shows the first answer, even to a reviewer who then gives none.
    seen = seen.filter(~Q(state=ItemState.RESERVED) | Q(queue__priority=Priority.WRONG_TURN))
    first = queue.items.filter(wants_second=True, state=ItemState.ANSWERED)
    return first.filter(~Exists(taken), ~Exists(seen)).order_by("pk")


@transaction.atomic
def assign_items(*, queue: Queue, reviewer: str, in_hand: Collection[int] = ()) -> Item | None:
    """The next item. `in_hand` are those that the reviewer's page already has."""
    queue.project.lock()
    if queue.closed:
        raise UserError("This queue has been closed.")
    mine = queue.items.filter(_held(), reviewer=reviewer)
    mine.update(reserved_at=timezone.now())
    if resumed := mine.exclude(pk__in=in_hand).order_by("pk").first():
        return resumed
    # Not one whose reservation has run out: its trace may be in another's hands by now.
    on_screen = set(queue.items.filter(pk__in=in_hand).values_list("trace", flat=True))
    if first := _open_to_a_second(queue, reviewer).exclude(trace__in=on_screen).first():
        return _reserve(queue, reviewer, first.trace_id, second_to=first)

    pool = pool_of(queue)
    busy = Item.objects.filter(_held(), queue__project=queue.project)
    had = queue.items.filter(reviewer=reviewer).exclude(state=ItemState.RESERVED)
    barred = on_screen.union(*(rows.values_list("trace", flat=True) for rows in (busy, had)))
    urgent = next((pk for pk in waiting(queue, pool) if pk not in barred), None)
    if urgent is None:
        return None
    if not queue.is_blind:
        return _reserve(queue, reviewer, urgent)
    drawn = _draw(queue, pool, barred) if _by_chance(queue.random_percent) else None
    overlap = _by_chance(queue.overlap_percent)
    return _reserve(queue, reviewer, drawn or urgent, at_random=bool(drawn), wants_second=overlap)


def _by_chance(percent: int) -> bool:
    return 100 * random.random() < percent


def _draw(queue: Queue, pool: list[int], barred: set[int]) -> int | None:
    """A draw that is already labelled counts as it is. To pass over it would bias the sample."""
    reviewed = verdicts_by(queue.project, Source.REVIEWER, pool)
    drawn = set(queue.draws.values_list("trace", flat=True))
    unanswered = [pk for pk in pool if pk in drawn and pk not in reviewed and pk not in barred]
    if unanswered:
        return unanswered[0]
    undrawn = [pk for pk in pool if pk not in drawn]
    hits = list[int]()
    random.shuffle(undrawn)
    while undrawn and (not hits or hits[-1] in reviewed or hits[-1] in barred):
        hits.append(undrawn.pop())
    queue.draws.bulk_create(queue.draws.model(queue=queue, trace_id=pk) for pk in hits)
    return next((pk for pk in hits[-1:] if pk not in reviewed and pk not in barred), None)


def _reserve(queue: Queue, reviewer: str, trace: int, **how: object) -> Item:
    plain = {"at_random": False, "wants_second": False, "second_to": None}
    fields = plain | how | {"reserved_at": timezone.now()}
    return queue.items.update_or_create(trace_id=trace, reviewer=reviewer, defaults=fields)[0]


@dataclass(frozen=True)
class QueueProgress:
    answered: int
    left: int
    sampled: int
    """Drawn at random, and labelled."""
    sampled_good: int


def progress_of(queue: Queue, reviewer: str) -> QueueProgress:
    pool = pool_of(queue)
    drawn = list(queue.draws.values_list("trace", flat=True))
    reviewed = verdicts_by(queue.project, Source.REVIEWER, drawn) if drawn else {}
    sample = [reviewed[pk] for pk in drawn if pk in reviewed]
    return QueueProgress(
        answered=queue.items.filter(state=ItemState.ANSWERED).count(),
        left=len(waiting(queue, pool)) + _open_to_a_second(queue, reviewer).count(),
        sampled=len(sample),
        sampled_good=sample.count("good"),
    )
