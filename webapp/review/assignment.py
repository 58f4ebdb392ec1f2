"""Gives each reviewer traces that no other has, apart from the deliberate overlap."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from learning.errors import UserError
from learning.stats.intervals import wilson_interval
from webapp.core.errors import Conflict
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.review.blindness import open_to_second_review
from webapp.review.choosing import Chooser, Offer, Pick, by_chance
from webapp.review.models import RESERVATION, Ask, Item, ItemState, Priority, Queue, is_reserved
from webapp.review.priorities import pool_of, verdicts_by, waiting_traces
from webapp.review.ranking_schedule import start_ranking_if_due
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Source, Trace
from webapp.traces.search import require_saved_list

_DEFAULT_NAME = "All traces"
_LONGEST_NUMBERED_NAME = 55
_PAUSE_BETWEEN_RANKINGS = timedelta(seconds=20)
_MOST_HELD_OUT_REQUESTED = 1000
_FROM_A_REVIEWER = Offer()


@transaction.atomic
def create_queue(*, queue: Queue, actor: str) -> Queue:
    """Save a new queue. Raise Conflict if an open one has its name."""
    queue.project.lock()
    if queue.project.queues.filter(name=queue.name, closed=False).exists():
        raise Conflict(f"There is already a queue named {queue.name}.")
    queue.save()
    audit(queue.project, actor, "queue.create", name=queue.name)
    return queue


@transaction.atomic
def close_queue(*, queue: Queue, actor: str) -> None:
    """Close a queue. Its labels and draws stay, and reserved items can still be answered."""
    queue.project.queues.filter(pk=queue.pk).update(closed=True)
    audit(queue.project, actor, "queue.close", name=queue.name)


@transaction.atomic
def reopen_queue(*, queue: Queue, actor: str) -> None:
    """Open a closed queue again. If an open one has taken its name, it gets a number."""
    project = queue.project
    project.lock()
    queue.refresh_from_db()
    if not queue.closed:
        return

    require_saved_list(project, TraceFilter.model_validate(queue.filter))
    # Other queues may have given out the traces that were reserved when it closed.
    held = queue.items.filter(state=ItemState.RESERVED)
    held.update(reserved_at=timezone.now() - RESERVATION)
    queue.name = unused_queue_name(project, queue.name)
    queue.closed = False
    queue.save(update_fields=["name", "closed"])
    audit(project, actor, "queue.reopen", name=queue.name)


def unused_queue_name(project: Project, wanted: str) -> str:
    """Return the name, with a number after it if an open queue has it."""
    taken = set(project.queues.filter(closed=False).values_list("name", flat=True))
    name = wanted
    number = 1
    while name in taken:
        number += 1
        name = f"{wanted[:_LONGEST_NUMBERED_NAME]} {number}"
    return name


def default_queue(project: Project) -> Queue:
    """Return the queue of all traces, and create it if it is not open."""
    queue, _ = project.queues.get_or_create(
        name=_DEFAULT_NAME, closed=False, defaults={"priority": Priority.INFORMATIVE}
    )
    return queue


def is_default(queue: Queue) -> bool:
    return queue.name == _DEFAULT_NAME and not queue.closed


@transaction.atomic
def request_held_out(*, project: Project, count: int) -> None:
    """Have the default queue ask for held-out labels until this many sampling units have one."""
    project.lock()
    queue = default_queue(project)
    count = min(count, _MOST_HELD_OUT_REQUESTED)
    if count > queue.held_out_requested:
        queue.held_out_requested = count
        queue.save(update_fields=["held_out_requested"])


def reserved_item(trace: Trace, reviewer: str) -> Item | None:
    """Return the item by which a queue has reserved this trace for the reviewer, if any."""
    items = trace.items.filter(is_reserved(), reviewer=reviewer)
    return items.select_related("queue").first()


def _awaiting_second_review(queue: Queue, reviewer: str) -> "QuerySet[Item]":
    """Return the answered items to which this reviewer could give a blind second answer."""
    reserved_seconds = Item.objects.filter(is_reserved(), second_to=OuterRef("pk"))
    first_answers = open_to_second_review(queue.items.all(), reviewer)
    return first_answers.filter(~Exists(reserved_seconds)).order_by("pk")


def _trace_ids(items: "QuerySet[Item]") -> set[int]:
    return set(items.values_list("trace", flat=True))


@transaction.atomic
def assign_item(
    *, queue: Queue, reviewer: str, in_hand: Collection[int] = (), offer: Offer = _FROM_A_REVIEWER
) -> Item | None:
    """Reserve and return the reviewer's next item, or None if nothing is waiting.

    `in_hand` has the ids of the items that the reviewer's page has loaded already.
    """
    queue.project.lock()
    if queue.closed:
        raise UserError("This queue has been closed.")
    start_ranking_if_due(queue=queue, pause=_PAUSE_BETWEEN_RANKINGS)

    # An item whose reservation has run out is not resumed: another reviewer may have its trace.
    reserved = queue.items.filter(is_reserved(), reviewer=reviewer)
    reserved.update(reserved_at=timezone.now())
    resumed = reserved.exclude(pk__in=in_hand).order_by("pk").first()
    if resumed:
        resumed.source = offer.source
        resumed.save(update_fields=["source"])
        return resumed

    on_screen = _trace_ids(queue.items.filter(pk__in=in_hand))
    first_answer = _awaiting_second_review(queue, reviewer).exclude(trace__in=on_screen).first()
    if first_answer and offer.source == Source.REVIEWER:
        return _reserve(queue, reviewer, Pick(first_answer.trace_id), second_to=first_answer)
    return _assign_new_trace(queue, reviewer, on_screen, offer)


def _assign_new_trace(
    queue: Queue, reviewer: str, on_screen: set[int], offer: Offer
) -> Item | None:
    reserved = Item.objects.filter(is_reserved(), queue__project=queue.project)
    unavailable = on_screen | _trace_ids(reserved)
    pick = Chooser(queue, reviewer, offer, unavailable).choose()
    if pick is None:
        return None

    can_be_compared = queue.is_blind and offer.source == Source.REVIEWER and not pick.is_flagged
    wants_second = can_be_compared and by_chance(queue.overlap_percent)
    return _reserve(queue, reviewer, pick, source=offer.source, wants_second=wants_second)


def _reserve(
    queue: Queue,
    reviewer: str,
    pick: Pick,
    *,
    source: Source = Source.REVIEWER,
    wants_second: bool = False,
    second_to: Item | None = None,
) -> Item:
    item, _ = queue.items.update_or_create(
        trace_id=pick.trace_id,
        reviewer=reviewer,
        asks=pick.asks,
        defaults={
            "at_random": pick.at_random,
            "source": source,
            "wants_second": wants_second,
            "second_to": second_to,
            "reserved_at": timezone.now(),
        },
    )
    return item


@dataclass(frozen=True)
class QueueProgress:
    """How far a queue has come, and how its random sample was flagged."""

    answered: int
    left: int
    sampled: int
    """The traces that were drawn at random and have a reviewer's label."""
    sampled_good: int

    @property
    def good_share(self) -> float | None:
        return self.sampled_good / self.sampled if self.sampled else None

    @property
    def good_interval(self) -> tuple[float, float] | None:
        share = self.good_share
        return None if share is None else wilson_interval(share, self.sampled)


def progress_of(queue: Queue, reviewer: str) -> QueueProgress:
    """Return the queue's progress. What is left includes this reviewer's second reviews."""
    drawn = list(queue.draws.filter(split="").values_list("trace", flat=True))
    verdicts = verdicts_by(queue.project, Source.REVIEWER, drawn) if drawn else {}
    sample = [verdicts[trace_id] for trace_id in drawn if trace_id in verdicts]

    asked_to_correct = queue.items.filter(
        reviewer=reviewer, asks=Ask.CORRECTION, state=ItemState.ANSWERED, source=Source.REVIEWER
    )
    first_reviews = len(set(waiting_traces(queue, pool_of(queue))) - _trace_ids(asked_to_correct))
    second_reviews = _awaiting_second_review(queue, reviewer).count()
    return QueueProgress(
        answered=queue.items.filter(state=ItemState.ANSWERED).count(),
        left=first_reviews + second_reviews,
        sampled=len(sample),
        sampled_good=sample.count("good"),
    )
