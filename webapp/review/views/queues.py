"""The list of queues, and the desk, whose script calls `next_item` and `respond`."""

from django.http import HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from learning.stats.agreement import wilson_interval
from webapp.projects.access import PageRequest, project_view
from webapp.projects.errors import Conflict
from webapp.projects.models import Role
from webapp.review import answering, dealing
from webapp.review.forms import QueueForm, flagging_context, read_flag
from webapp.review.models import Item, Queue
from webapp.traces.filters import read_filter
from webapp.traces.models import Source
from webapp.traces.policies import changes_in


def _open_queue(request: PageRequest, pk: int) -> Queue:
    return get_object_or_404(request.project.queues, pk=pk, closed=False)


@project_view(Role.REVIEWER)
def queue_list(request: PageRequest) -> HttpResponse:
    project, wanted = request.project, read_filter(dict(request.GET.lists())).given()
    form = QueueForm(request.POST or None, instance=Queue(project=project, filter=wanted))
    if form.is_valid():
        try:
            queue = dealing.create_queue(queue=form.instance, actor=request.user.username)
            return redirect("queue", project, queue.pk)
        except Conflict as error:
            form.add_error("name", str(error))
    rows = []
    for queue in list(project.queues.filter(closed=False)) or [dealing.default_queue(project)]:
        progress = dealing.progress_of(queue, request.user.username)
        good = progress.sampled_good / progress.sampled if progress.sampled else None
        interval = None if good is None else wilson_interval(good, progress.sampled)
        rows.append({"queue": queue, "progress": progress, "good": good, "interval": interval})
    context = {"rows": rows, "form": form, "wanted": wanted, "changes": changes_in(project)}
    return render(request, "review/queues.html", context)


@project_view(Role.REVIEWER)
def start(request: PageRequest) -> HttpResponse:
    return redirect("queue", request.project, dealing.default_queue(request.project).pk)


@project_view(Role.REVIEWER)
def desk(request: PageRequest, pk: int) -> HttpResponse:
    queue = _open_queue(request, pk)
    progress = dealing.progress_of(queue, request.user.username)
    return render(request, "review/desk.html", {"queue": queue, "progress": progress})


@project_view(Role.REVIEWER)
@require_POST
def close(request: PageRequest, pk: int) -> HttpResponse:
    dealing.close_queue(queue=_open_queue(request, pk), actor=request.user.username)
    return redirect("queues", request.project)


@project_view(Role.REVIEWER)
@require_POST
def next_item(request: PageRequest, pk: int) -> HttpResponse:
    in_hand = [int(it[:18]) for it in request.POST.getlist("in_hand") if it.isdecimal()]
    queue = _open_queue(request, pk)
    if not (item := dealing.deal(queue=queue, reviewer=request.user.username, in_hand=in_hand)):
        return HttpResponse(status=204)
    context = flagging_context(item.trace) | {"item": item}
    # Only what the end user said. A judge's or another reviewer's verdict would sway this one.
    context["whole"] = item.trace.labels.filter(source=Source.USER)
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
            judged = item.trace.labels.filter(source=Source.JUDGE).last()
            return JsonResponse(
                {"judge": judged and {"verdict": judged.verdict, "note": judged.note}}
            )
    except UserError as error:
        return JsonResponse({"error": str(error)}, status=400)
    return JsonResponse({})
