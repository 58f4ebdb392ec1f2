"""The list of queues, and the desk with the routes that its script calls."""

from collections.abc import Collection

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.core.errors import Conflict
from webapp.datasets.failures import failure_sources
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import answering, assignment, withdrawing, wrong_turns
from webapp.review.evaluation_needs import labels_wanted
from webapp.review.forms import QueueForm, flagging_context, read_flag
from webapp.review.models import Item, Queue
from webapp.review.shown_labels import as_shown, judges_verdict, standing_rows
from webapp.traces.filters import read_filter
from webapp.traces.models import Label, Source, Split, Trace
from webapp.traces.prompt_changes import find_prompt_changes

# Any number of this many digits fits the database's integers.
_MAX_ID_DIGITS = 18


def _open_queue(request: PageRequest, pk: int) -> Queue:
    return get_object_or_404(request.project.queues, pk=pk, closed=False)


@project_view(Role.REVIEWER)
def queue_list(request: PageRequest) -> HttpResponse:
    """List the open queues. A POST creates one, with the filter that is in the address."""
    project = request.project
    trace_filter = read_filter(dict(request.GET.lists())).given()
    form = QueueForm(request.POST or None, instance=Queue(project=project, filter=trace_filter))
    if form.is_valid():
        try:
            queue = assignment.create_queue(queue=form.instance, actor=request.user.username)
        except Conflict as error:
            form.add_error("name", str(error))
        else:
            return redirect("queue", project, queue.pk)

    if all(queue.is_automatic for queue in project.queues.filter(closed=False)):
        assignment.default_queue(project)
    wrong_turns.open_queue_if_needed(project=project)

    queues = []
    for queue in project.queues.filter(closed=False):
        progress = assignment.progress_of(queue, request.user.username)
        if progress.left or not queue.is_automatic:
            queues.append((queue, progress))

    unjudged, judge_error = wrong_turns.judge_errors(project)
    asking_queue = next((queue for queue, _ in queues if queue.asks_for_evaluation), None)
    context = {
        "asking_queue": asking_queue,
        "wanted": labels_wanted(asking_queue) if asking_queue else None,
        "queues": queues,
        "closed_queues": project.queues.filter(closed=True).order_by("-pk"),
        "form": form,
        "trace_filter": trace_filter,
        "changes": find_prompt_changes(project),
        "unjudged": unjudged,
        "judge_error": judge_error,
    }
    return render(request, "review/queues.html", context)


@project_view(Role.REVIEWER)
def start(request: PageRequest) -> HttpResponse:
    """Go to the desk of the queue of all traces."""
    queue = assignment.default_queue(request.project)
    return redirect("queue", request.project, queue.pk)


@project_view(Role.REVIEWER)
def desk(request: PageRequest, pk: int) -> HttpResponse:
    """Show the page on which a queue's items are answered one after another."""
    queue = get_object_or_404(request.project.queues, pk=pk)
    if queue.closed:
        messages.info(request, f"{queue.name} is closed. You can reopen it under Closed queues.")
        return redirect("queues", request.project)

    progress = assignment.progress_of(queue, request.user.username)
    context = {
        "queue": queue,
        "progress": progress,
        "has_answers": _own_answers(request, queue).exists(),
    }
    return render(request, "review/desk.html", context)


def _own_answers(request: PageRequest, queue: Queue) -> QuerySet[Item]:
    """Return the items that the reviewer has answered in the queue, the latest first."""
    items = queue.items.filter(reviewer=request.user.username, label__isnull=False)
    return items.order_by("-label_id")


@project_view(Role.REVIEWER)
@require_POST
def close(request: PageRequest, pk: int) -> HttpResponse:
    assignment.close_queue(queue=_open_queue(request, pk), actor=request.user.username)
    return redirect("queues", request.project)


@project_view(Role.REVIEWER)
@require_POST
def reopen(request: PageRequest, pk: int) -> HttpResponse:
    queue = get_object_or_404(request.project.queues, pk=pk)
    assignment.reopen_queue(queue=queue, actor=request.user.username)
    messages.success(request, f"The queue is open again, as {queue.name}.")
    return redirect("queues", request.project)


@project_view(Role.REVIEWER)
def latest_answer(request: PageRequest, pk: int) -> HttpResponse:
    """Render the reviewer's latest answered item, for an undo. With none, the status is 204."""
    queue = get_object_or_404(request.project.queues, pk=pk)
    item = _own_answers(request, queue).first()
    return _render_item(request, item) if item else HttpResponse(status=204)


@project_view(Role.REVIEWER)
@require_POST
def next_item(request: PageRequest, pk: int) -> HttpResponse:
    """Reserve the reviewer's next item, and render it. With none waiting, the status is 204."""
    in_hand = [
        int(item_id[:_MAX_ID_DIGITS])
        for item_id in request.POST.getlist("in_hand")
        if item_id.isdecimal()
    ]
    queue = _open_queue(request, pk)
    item = assignment.assign_item(queue=queue, reviewer=request.user.username, in_hand=in_hand)
    if item is None:
        return HttpResponse(status=204)
    return _render_item(request, item)


@project_view(Role.REVIEWER)
def item_page(request: PageRequest, pk: int) -> HttpResponse:
    """Render one of the reviewer's items again, at another page of its conversation."""
    items = Item.objects.filter(queue__project=request.project, reviewer=request.user.username)
    item = get_object_or_404(items, pk=pk)
    return _render_item(request, item, request.GET.get("page", ""))


def _render_item(request: PageRequest, item: Item, asked_page: str = "") -> HttpResponse:
    queue = item.queue
    trace = item.trace
    if queue.is_blind:
        # A proposal, or a judge's or another reviewer's verdict, would sway a blind review.
        context = flagging_context(trace, asked_page=asked_page)
        context["conversation_labels"] = _labels_from(trace, [Source.USER])
    else:
        context = flagging_context(trace, wrong_turns.proposal_for(trace), asked_page=asked_page)
        labels = _labels_from(trace, failure_sources(request.project))
        context["failure_labels"] = [label for label in labels if label.turn is None]
        for row in context["turns"]:
            row["labels"] = [label for label in labels if label.turn == row["position"]]
    context["item"] = item
    context["pager_url"] = reverse("item-page", args=[request.project, item.pk]) + "?"
    if trace.split != Split.TRAIN:
        context["labels_wanted"] = labels_wanted(queue).in_split(trace.split)
    return render(request, "review/_item.html", context)


def _labels_from(trace: Trace, sources: Collection[str]) -> list[Label]:
    standing = standing_rows(trace.labels.filter(source__in=sources))
    return [as_shown(trace, label) for label in standing]


@project_view(Role.REVIEWER)
@require_POST
def respond(request: PageRequest, pk: int) -> HttpResponse:
    """Answer, skip or undo one of the reviewer's items."""
    items = Item.objects.filter(queue__project=request.project, reviewer=request.user.username)
    item = items.filter(pk=pk).first()
    if item is None:
        reason = "Its trace has been deleted, or joined to another."
        return JsonResponse({"error": reason}, status=410)

    action = request.POST.get("action")
    try:
        if action == "undo":
            withdrawing.undo(item=item)
        elif action == "skip":
            answering.skip(item=item)
        else:
            return _answer(request, item)
    except UserError as error:
        return JsonResponse({"error": str(error)}, status=400)
    return JsonResponse({})


def _answer(request: PageRequest, item: Item) -> JsonResponse:
    """Store the answer, and reveal the judge's verdict, which can no longer sway it."""
    answering.answer(item=item, record=read_flag(item.trace, request.POST))
    label = judges_verdict(item.trace)
    if label is None:
        return JsonResponse({"judge": None})
    return JsonResponse({"judge": {"verdict": label.verdict, "note": label.note}})
