"""The Connect page: how to send traces, and what became of those that were sent."""

from datetime import timedelta
from typing import Any

from django.db.models import Sum
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.utils import timezone

from webapp.projects.access import PageRequest, project_view
from webapp.projects.actions import create_api_key
from webapp.projects.form_secrets import secret_of_form
from webapp.projects.models import Project, Role, Scope
from webapp.traces.export import raw_line
from webapp.traces.receipts import NO_CONTENT_ADVICE
from webapp.traces.snippets import snippets

_MAX_REFUSED_RECORDS = 50
_MAX_EARLY_LABELS = 3
_MAX_COUNTED_SPANS = 1000
_RECENT = timedelta(days=1)


@project_view(Role.VIEWER)
def connect(request: PageRequest) -> HttpResponse:
    """Show the snippets and the latest arrivals. An admin's POST puts a new key in the snippets."""
    project = request.project
    key = ""
    if request.method == "POST" and request.can_admin:
        key = create_api_key(
            project=project,
            name="Connect page",
            scopes=[Scope.INGEST, Scope.INFERENCE],
            actor=request.user.username,
            token=secret_of_form(request),
        )

    context = _arrivals(project)
    if request.htmx:
        return render(request, "traces/connect.html#arrivals", context)

    base_url = f"{request.scheme}://{request.get_host()}"
    context["key"] = key
    context["snippets"] = snippets(base_url, project.name, key)
    return render(request, "traces/connect.html", context)


def _arrivals(project: Project) -> dict[str, Any]:
    """Return the context for the part of the page that refreshes itself."""
    # These are LLM spans whose messages have not come.
    waiting_spans = project.originals.filter(
        fragment=True,
        trace=None,
        format="otlp-span",
        created_at__gt=timezone.now() - _RECENT,
    )
    newest_first = waiting_spans.order_by("-pk").values_list("created_at", flat=True)
    arrival_times = list(newest_first[:_MAX_COUNTED_SPANS])

    traces = project.traces.defer("messages", "tools", "metadata")
    early_labels = project.labels.filter(trace=None).order_by("-pk")
    refused_records = project.refused.defer("data").order_by("-pk")
    return {
        "latest_trace": traces.order_by("-pk").first(),
        "ignored": project.ignored_counts.aggregate(count=Sum("count"))["count"],
        "waiting_count": len(arrival_times),
        "waiting_count_is_capped": len(arrival_times) == _MAX_COUNTED_SPANS,
        "latest_waiting_at": arrival_times[0] if arrival_times else None,
        "no_content_advice": NO_CONTENT_ADVICE,
        "early_labels": early_labels[:_MAX_EARLY_LABELS],
        "refused_records": refused_records[:_MAX_REFUSED_RECORDS],
    }


@project_view(Role.VIEWER)
def refused_record(request: PageRequest, pk: int) -> HttpResponse:
    """Show a refused record as it was sent, if its text was kept."""
    record = get_object_or_404(request.project.refused.exclude(format=""), pk=pk)
    return HttpResponse(raw_line(record.raw), content_type="text/plain; charset=utf-8")
