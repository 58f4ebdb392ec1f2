from django.http import Http404, HttpResponse
from django.shortcuts import redirect, render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces import search
from webapp.traces.models import Verdict


@project_view(Role.VIEWER)
def trace_list(request: PageRequest) -> HttpResponse:
    query, verdict = request.GET.get("q", ""), request.GET.get("label", "")
    found = search.matching(request.project, query)
    if verdict == "none":
        found = found.filter(labels=None)
    elif verdict in Verdict.values:
        found = found.filter(pk__in=request.project.labels.filter(verdict=verdict).values("trace"))
    traces, cursor = search.page_of(found, request.GET.get("cursor", ""), 50)
    context = {"traces": traces, "cursor": cursor, "query": query, "verdict": verdict}
    return render(request, "traces/list.html", context)


@project_view(Role.VIEWER)
def by_id(request: PageRequest) -> HttpResponse:
    trace, _ = search.find(request.project, request.GET.get("id", ""))
    if trace is None:
        raise Http404
    return redirect("conversation", request.project, trace.pk)
