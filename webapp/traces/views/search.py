"""The list of traces, and what can be done with a filter's results."""

import uuid
from itertools import islice
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces import search
from webapp.traces.bulk import start_bulk_action
from webapp.traces.downloads import download
from webapp.traces.export import FORMATS, as_sent
from webapp.traces.filter_form import FilterForm
from webapp.traces.filters import TraceFilter, read_filter
from webapp.traces.lookups import find, first_in_thread
from webapp.traces.models import BulkAction, Split

_PAGE = 50
_MOST_COUNTED = 10_000


def _filter(request: PageRequest) -> TraceFilter:
    return read_filter(dict(request.GET.lists()))


@project_view(Role.VIEWER)
def trace_list(request: PageRequest) -> HttpResponse:
    project = request.project
    context: dict[str, Any] = {"formats": FORMATS, "form": FilterForm(request.GET)}
    try:
        wanted = _filter(request)
        pks, cursor = search.page_of(project, wanted, request.GET.get("cursor", ""), _PAGE)
    except UserError as error:
        return render(request, "traces/list.html", context | {"problem": error}, status=400)
    traces = project.traces.filter(pk__in=pks).defer("messages", "tools", "metadata")
    context |= {
        "traces": traces.order_by("-pk").prefetch_related("labels", "scores"),
        "cursor": cursor,
        "filtered": bool(wanted.given()),
        "narrowed": bool(wanted.given().keys() - {"q", "label", "saved_list"}),
        "saved_list": search.require_saved_list(project, wanted),
        "trainable": bool(wanted.given()) and wanted.split in (None, Split.TRAIN),
        "named": wanted.q and (find(project, wanted.q)[0] or first_in_thread(project, wanted.q)),
    }
    return render(request, "traces/list.html", context)


@project_view(Role.VIEWER)
def by_id(request: PageRequest) -> HttpResponse:
    trace, _ = find(request.project, request.GET.get("id", ""))
    if trace is None:
        raise Http404
    return redirect("conversation", request.project, trace.pk)


@project_view(Role.VIEWER)
def raw(request: PageRequest, pk: int) -> HttpResponse:
    trace = get_object_or_404(request.project.traces, pk=pk)
    return HttpResponse("".join(as_sent(trace)), content_type="text/plain; charset=utf-8")


@project_view(Role.VIEWER)
def export(request: PageRequest) -> HttpResponseBase:
    form = request.GET.get("format", "tracewheel")
    return download(request, request.project, _filter(request), form, request.user.username)


@project_view(Role.REVIEWER)
def bulk(request: PageRequest) -> HttpResponse:
    wanted = _filter(request)
    saved_list = search.require_saved_list(request.project, wanted)
    if request.method == "POST":
        return _start(request, wanted)
    pks = list(islice(search.matching(request.project, wanted), _MOST_COUNTED + 1))
    context = {
        "conditions": wanted.given(),
        "saved_list": saved_list,
        "count": min(len(pks), _MOST_COUNTED),
        "more": len(pks) > _MOST_COUNTED,
        "newest": pks[0] if pks else 0,
        "token": uuid.uuid4(),
    }
    return render(request, "traces/bulk.html", context)


def _start(request: PageRequest, wanted: TraceFilter) -> HttpResponse:
    try:
        action = BulkAction(request.POST["action"])
        token = uuid.UUID(request.POST["token"])
        newest = abs(int(request.POST["newest"][:18]))
    except (KeyError, ValueError) as error:
        raise UserError("Choose an action.") from error
    if action == BulkAction.DELETE:
        if not request.can_admin:
            raise PermissionDenied
        if not request.POST.get("confirmed"):
            raise UserError("Confirm that the traces are to be deleted.")
    job = start_bulk_action(
        project=request.project,
        wanted=wanted,
        newest=newest,
        action=action,
        text=request.POST.get("text", ""),
        token=token,
        actor=request.user.username,
    )
    return redirect("bulk-job", request.project, job.pk)


@project_view(Role.REVIEWER)
def bulk_job(request: PageRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(request.project.bulk_jobs, pk=pk)
    return render(request, "traces/bulk_job.html", {"job": job})


@project_view(Role.REVIEWER)
@require_POST
def cancel_bulk_job(request: PageRequest, pk: int) -> HttpResponse:
    get_object_or_404(request.project.bulk_jobs, pk=pk).cancel()
    return redirect("bulk-job", request.project, pk)
