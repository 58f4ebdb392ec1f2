"""The API's routes by which a program manages queues, takes their items and answers them."""

from typing import Literal

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel, ConfigDict, Field

from learning.errors import UserError
from learning.formats.native import CorrectedCall, LabelRecord
from learning.formats.validation import read_as
from webapp.core.api_bodies import parse_body
from webapp.core.api_forms import cleaned_data_of
from webapp.core.requests import Plain, StrictRequest
from webapp.projects.access import KeyRequest
from webapp.review import answering, assignment, withdrawing
from webapp.review.choosing import Offer
from webapp.review.evaluation_needs import labels_wanted
from webapp.review.forms import QueueForm, check_flag
from webapp.review.models import Item, Priority, Queue
from webapp.review.ranking_schedule import poll_ranking
from webapp.review.responses import (
    ItemList,
    ItemResponse,
    ItemStateResponse,
    QueueList,
    QueueResponse,
    RankingResponse,
)
from webapp.traces.api import documented_body
from webapp.traces.filters import StrictFilter, TraceFilter
from webapp.traces.models import Source, Split
from webapp.traces.search import require_saved_list

router = Router(tags=["review"], exclude_unset=True, by_alias=True)


class QueueRequest(StrictRequest):
    name: Plain
    filter: StrictFilter = TraceFilter()
    priority: Priority = Priority.NEWEST
    random_percent: int = Field(20, description="The share drawn at random, from 5 to 100.")
    overlap_percent: int = Field(0, description="The share that a second reviewer gets too.")


class ItemsRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    count: int = Field(1, ge=1, le=50)
    source: Literal["reviewer", "simulated"] = Field("reviewer", description="Of the answers.")
    corrections: bool = Field(True, description="False if training replies will only be flagged.")
    split: Literal["train", "validation", "held-out"] | None = Field(
        None, description="Take from this split. The random share may still give another."
    )


class AnswerRequest(BaseModel):
    """These fields mean what they do in feedback."""

    model_config = ConfigDict(extra="forbid")

    verdict: Literal["good", "bad"]
    turn: int | None = None
    reason: str | None = None
    note: str | None = None
    correction: str | None = None
    corrected_call: CorrectedCall | None = None


def _open_queue(request: KeyRequest, pk: int) -> Queue:
    return get_object_or_404(request.auth.project.queues, pk=pk, closed=False)


def _own_item(request: KeyRequest, pk: int) -> Item:
    items = Item.objects.filter(queue__project=request.auth.project, reviewer=request.auth.actor)
    return get_object_or_404(items, pk=pk)


def _state_of(item: Item) -> ItemStateResponse:
    item.refresh_from_db()
    return ItemStateResponse(id=item.pk, state=item.state)


def _item_response(item: Item) -> ItemResponse:
    trace = item.trace
    return ItemResponse(
        id=item.pk,
        asks=item.asks or "flag",
        at_random=item.at_random,
        split=trace.split,
        trace_id=trace.external_id,
        messages=trace.messages,
        tools=trace.tools,
    )


def _queue_response(queue: Queue, reviewer: str) -> QueueResponse:
    progress = assignment.progress_of(queue, reviewer)
    return QueueResponse(
        id=queue.pk,
        name=queue.name,
        priority=queue.priority,
        filter=queue.filter,
        random_percent=queue.random_percent,
        overlap_percent=queue.overlap_percent,
        closed=queue.closed,
        default=assignment.is_default(queue),
        answered=progress.answered,
        left=progress.left,
        labels_wanted=labels_wanted(queue),
    )


@router.get("/queues", response=QueueList)
def list_queues(request: KeyRequest, closed: bool = False) -> QueueList:
    """List the open queues, of which one is the default queue of all traces, or the closed ones."""
    key = request.auth
    assignment.default_queue(key.project)
    queues = key.project.queues.filter(closed=closed)
    return QueueList(items=[_queue_response(queue, key.actor) for queue in queues])


@router.post("/queues", response=QueueResponse)
def post_queue(request: KeyRequest, body: QueueRequest) -> QueueResponse:
    """Create a queue of the traces that match a filter."""
    key = request.auth
    require_saved_list(key.project, body.filter)
    queue = Queue(project=key.project, filter=body.filter.given())
    cleaned_data_of(QueueForm(body.model_dump(mode="json"), instance=queue))
    assignment.create_queue(queue=queue, actor=key.actor)
    return _queue_response(queue, key.actor)


@router.post("/queues/{int:pk}/close", response=QueueResponse)
def post_queue_close(request: KeyRequest, pk: int) -> QueueResponse:
    """Close a queue. Its labels stay, and a repeat changes nothing."""
    queue = get_object_or_404(request.auth.project.queues, pk=pk)
    if not queue.closed:
        assignment.close_queue(queue=queue, actor=request.auth.actor)
        queue.refresh_from_db()
    return _queue_response(queue, request.auth.actor)


@router.post("/queues/{int:pk}/reopen", response=QueueResponse)
def post_queue_reopen(request: KeyRequest, pk: int) -> QueueResponse:
    """Open a closed queue again. If an open one has taken its name, it gets a number."""
    queue = get_object_or_404(request.auth.project.queues, pk=pk)
    assignment.reopen_queue(queue=queue, actor=request.auth.actor)
    return _queue_response(queue, request.auth.actor)


@router.post("/queues/{int:pk}/ranking", response=RankingResponse)
def post_ranking(request: KeyRequest, pk: int) -> RankingResponse:
    """Have the queue ranked anew if traces or labels have come. Repeat this until `current`."""
    is_current, error = poll_ranking(queue=_open_queue(request, pk))
    return RankingResponse(current=is_current, error=error)


@router.post("/queues/{int:pk}/items", response=ItemList)
def post_items(request: KeyRequest, pk: int, body: ItemsRequest) -> ItemList:
    """Reserve the next items for this key. Those that it has yet to answer come first."""
    queue = _open_queue(request, pk)
    if queue.priority != Priority.INFORMATIVE and (body.split or body.source != "reviewer"):
        raise UserError("`split` and `source` need a queue whose priority is informative.")

    offer = Offer(
        source=Source(body.source),
        corrections=body.corrections,
        split=Split(body.split) if body.split else None,
    )
    items: list[Item] = []
    while len(items) < body.count:
        in_hand = [item.pk for item in items]
        item = assignment.assign_item(
            queue=queue, reviewer=request.auth.actor, in_hand=in_hand, offer=offer
        )
        if item is None:
            break
        items.append(item)
    return ItemList(items=[_item_response(item) for item in items])


@router.post(
    "/queue-items/{int:pk}/answer",
    response=ItemStateResponse,
    openapi_extra=documented_body(AnswerRequest),
)
def post_answer(request: KeyRequest, pk: int) -> ItemStateResponse:
    """Label the item's trace. A repeat changes nothing."""
    item = _own_item(request, pk)
    body = read_as(AnswerRequest, parse_body(request))
    record = read_as(LabelRecord, body.model_dump() | {"source": item.source})
    check_flag(record, item.trace.conversation)
    answering.answer(item=item, record=record)
    return _state_of(item)


@router.post("/queue-items/{int:pk}/skip", response=ItemStateResponse)
def post_skip(request: KeyRequest, pk: int) -> ItemStateResponse:
    """Leave the item's trace to other reviewers."""
    item = _own_item(request, pk)
    answering.skip(item=item)
    return _state_of(item)


@router.post("/queue-items/{int:pk}/undo", response=ItemStateResponse)
def post_undo(request: KeyRequest, pk: int) -> ItemStateResponse:
    """Take back this key's answer or skip, and reserve the item again."""
    item = _own_item(request, pk)
    withdrawing.undo(item=item)
    return _state_of(item)
