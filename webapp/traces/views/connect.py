"""How to send traces, and what became of those that were sent."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone

from webapp.projects.access import PageRequest, project_view
from webapp.projects.actions import create_api_key
from webapp.projects.models import Project, Role, Scope
from webapp.traces.export import as_line
from webapp.traces.models import IgnoredCount
from webapp.traces.receipts import NO_CONTENT
from webapp.traces.snippets import snippets

_SHOWN = 50
_RECENT = timedelta(days=1)


def _status(project: Project) -> dict[str, Any]:
    waiting = project.originals.filter(
        fragment=True, trace=None, format="otlp-span", created_at__gt=timezone.now() - _RECENT
    )
    times = list(waiting.order_by("-pk").values_list("created_at", flat=True)[:1000])
    return {
        "latest": project.traces.defer("messages", "tools", "metadata").order_by("-pk").first(),
        "ignored": IgnoredCount.objects.filter(project=project).first(),
        "waiting": times,
        "early": project.labels.filter(trace=None).order_by("-pk")[:3],
        "no_content": NO_CONTENT,
        "refused": project.refused.defer("data").order_by("-pk")[:_SHOWN],
    }


@project_view(Role.VIEWER)
def connect(request: PageRequest) -> HttpResponse:
    project = request.project
    key = ""
    if request.method == "POST" and request.can_admin:
        scopes = [Scope.INGEST, Scope.INFERENCE]
        actor = request.user.username
        key = create_api_key(project=project, name="Connect page", scopes=scopes, actor=actor)
    if request.htmx:
        return render(request, "traces/connect.html#arrivals", _status(project))
    base = f"{request.scheme}://{request.get_host()}"
    context = {"key": key, "snippets": snippets(base, project.name, key)}
    return render(request, "traces/connect.html", context | _status(project))


@project_view(Role.VIEWER)
def refused_record(request: PageRequest, pk: int) -> HttpResponse:
    refused = get_object_or_404(request.project.refused.exclude(format=""), pk=pk)
    return HttpResponse(as_line(refused.raw), content_type="text/plain; charset=utf-8")
