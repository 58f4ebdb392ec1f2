"""Which traces' verdicts are kept from a reviewer, whose own answer must not be swayed."""

from collections.abc import Collection, Iterable

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from webapp.projects.access import PageRequest
from webapp.review.models import Item, ItemState, Priority, is_reserved
from webapp.traces.models import Label, Source, Trace


def open_to_second_review(items: QuerySet[Item], reviewer: str) -> QuerySet[Item]:
    """Return the first answers that want a second, and that this reviewer cannot have seen."""
    second_answers = Item.objects.filter(second_to=OuterRef("pk"), state=ItemState.ANSWERED)

    # A queue of failures shows the first answer, even to a reviewer who then gives none.
    was_seen = ~Q(state=ItemState.RESERVED) | Q(queue__priority=Priority.WRONG_TURN)
    seen_items = Item.objects.filter(was_seen, trace=OuterRef("trace"), reviewer=reviewer)
    # So does a conversation's page, once they have flagged it there.
    own_labels = Label.history.filter(
        trace=OuterRef("trace"), source=Source.REVIEWER, author=reviewer
    )

    first_answers = items.filter(wants_second=True, state=ItemState.ANSWERED, queue__closed=False)
    return first_answers.filter(~Exists(second_answers), ~Exists(seen_items), ~Exists(own_labels))


def blind_trace_ids(request: PageRequest, trace_ids: Collection[int]) -> set[int]:
    """Return those of the traces that the user holds in a blind queue, or may review second."""
    if not request.can_review:
        return set()

    reviewer = request.user.username
    items = Item.objects.filter(trace__in=trace_ids)
    held = items.filter(is_reserved(), reviewer=reviewer)
    held_blind = held.exclude(queue__priority=Priority.WRONG_TURN)
    awaited = open_to_second_review(items, reviewer)
    return {*held_blind.values_list("trace", flat=True), *awaited.values_list("trace", flat=True)}


def shown_while_blind(labels: Iterable[Label], reviewer: str) -> list[Label]:
    """Return the labels that give away no other rater's verdict."""
    return [label for label in labels if label.source == Source.USER or label.author == reviewer]


@transaction.atomic
def give_up_blind_review(*, trace: Trace, reviewer: str) -> None:
    """Skip the trace wherever it waits for this reviewer's blind answer, so that they may look."""
    trace.project.lock()
    held = trace.items.filter(is_reserved(), reviewer=reviewer)
    held.exclude(queue__priority=Priority.WRONG_TURN).update(state=ItemState.SKIPPED)

    for first_answer in open_to_second_review(trace.items.all(), reviewer):
        first_answer.queue.items.update_or_create(
            trace=trace,
            reviewer=reviewer,
            asks="",
            defaults={"state": ItemState.SKIPPED, "reserved_at": timezone.now()},
        )
