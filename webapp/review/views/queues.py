"""The list of queues, and the desk, whose script calls `next_item` and `respond`."""

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.stats.agreement import wilson_interval
from webapp.core.errors import Conflict
from webapp.datasets.failures import failure_sources
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review import answering, assignment, wrong_turns
from webapp.review.forms import QueueForm, flagging_context, read_flag
from webapp.review.models import Item, Queue
from webapp.review.shown_labels import as_shown, judges_verdict, standing_rows
from webapp.traces.filters import read_filter
from webapp.traces.models import Source
from webapp.traces.policies import changes_in


def _open_queue(request: PageRequest, pk: int) -> Queue:
    return get_object_or_404(request.project.queues, pk=pk, closed=False)


@project_view(Role.REVIEWER)
def queue_list(request: PageRequest) -> HttpResponse:
    project = request.project
    wanted = read_filter(dict(request.GET.lists())).given()
    form = QueueForm(request.POST or None, instance=Queue(project=project, filter=wanted))
    if form.is_valid():
        try:
            queue = assignment.create_queue(queue=form.instance, actor=request.user.username)
            return redirect("queue", project, queue.pk)
        except Conflict as error:
            form.add_error("name", str(error))
    if all(queue.is_automatic for queue in project.queues.filter(closed=False)):
        assignment.default_queue(project)
    wrong_turns.open_queue_if_needed(project=project)
    rows = []
    for queue in project.queues.filter(closed=False):
        progress = assignment.progress_of(queue, request.user.username)
        if queue.is_automatic and not progress.left:
            continue
        good = progress.sampled_good / progress.sampled if progress.sampled else None
        interval = None if good is None else wilson_interval(good, progress.sampled)
        rows.append({"queue": queue, "progress": progress, "good": good, "interval": interval})
    context = {"rows": rows, "form": form, "wanted": wanted, "changes": changes_in(project)}
    context["unjudged"], context["judge_error"] = wrong_turns.judge_errors(project)
    return render(request, "review/queues.html", context)


@project_view(Role.REVIEWER)
def start(request: PageRequest) -> HttpResponse:
    return redirect("queue", request.project, assignment.default_queue(request.project).pk)


@project_view(Role.REVIEWER)
def desk(request: PageRequest, pk: int) -> HttpResponse:
    queue = _open_queue(request, pk)
    progress = assignment.progress_of(queue, request.user.username)
    return render(request, "review/desk.html", {"queue": queue, "progress": progress})


@project_view(Role.REVIEWER)
@require_POST
def close(request: PageRequest, pk: int) -> HttpResponse:
    assignment.close_queue(queue=_open_queue(request, pk), actor=request.user.username)
    return redirect("queues", request.project)


@project_view(Role.REVIEWER)
@require_POST
def next_item(request: PageRequest, pk: int) -> HttpResponse:
    in_hand = [int(it[:18]) for it in request.POST.getlist("in_hand") if it.isdecimal()]
    queue = _open_queue(request, pk)
    if not (
        item := assignment.assign_items(
            queue=queue, reviewer=request.user.username, in_hand=in_hand
        )
    ):
        return HttpResponse(status=204)
    trace = item.trace
    # A proposal, or a judge's or another reviewer's verdict, would sway a blind review.
    proposal = None if queue.is_blind else wrong_turns.proposal_for(trace)
    sources = [Source.USER] if queue.is_blind else failure_sources(request.project)
    standing = standing_rows(trace.labels.filter(source__in=sources))
    labels = [as_shown(trace, label) for label in standing]
    context = flagging_context(trace, proposal)
    context["item"] = item
    if queue.is_blind:
        context["whole"] = labels
    else:
        context["failure"] = [label for label in labels if label.turn is None]
        for row in context["turns"]:
            row["labels"] = [label for label in labels if label.turn == row["position"]]
    return render(request, "review/_item.html", context)


@project_view(Role.REVIEWER)
@require_POST
def respond(request: PageRequest, pk: int) -> HttpResponse:
    own = Item.objects.filter(queue__project=request.project, reviewer=request.user.username)
    if (item := own.filter(pk=pk).first()) is None:
        return JsonResponse(
            {"error": "Its trace has been deleted, or joined to another."}, status=410
        )
    action = request.POST.get("action")
    try:
        if action == "undo":
            answering.undo(item=item)
        elif action == "skip":
            answering.skip(item=item)
        else:
            answering.answer(item=item, record=read_flag(item.trace, request.POST))
            judged = judges_verdict(item.trace)
            return JsonResponse(
                {"judge": judged and {"verdict": judged.verdict, "note": judged.note}}
            )
    except UserError as error:
        return JsonResponse({"error": str(error)}, status=400)
    return JsonResponse({})
