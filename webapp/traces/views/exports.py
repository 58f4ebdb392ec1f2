"""The page that says what an export leaves out, before it is downloaded."""

from itertools import islice

from django.http import HttpResponse
from django.shortcuts import render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces.export import ExportTally, format_named, load_traces
from webapp.traces.filters import read_filter
from webapp.traces.search import matching_pks, require_saved_list

_MAX_COUNTED_TRACES = 10_000


@project_view(Role.VIEWER)
def export_summary(request: PageRequest) -> HttpResponse:
    """Count the matching traces that a format writes, and those that it leaves out."""
    export_format = format_named(request.GET.get("format", "tracewheel"))
    trace_filter = read_filter(dict(request.GET.lists()))
    saved_list = require_saved_list(request.project, trace_filter)

    oldest_first = matching_pks(request.project, trace_filter, oldest_first=True)
    pks = list(islice(oldest_first, _MAX_COUNTED_TRACES + 1))
    tally = ExportTally()
    for trace in load_traces(request.project, pks[:_MAX_COUNTED_TRACES]):
        tally.lines_of(trace, export_format)

    context = {
        "format": export_format,
        "conditions": trace_filter.given(),
        "saved_list": saved_list,
        "tally": tally,
        "left_out": tally.left_out.most_common(),
        "count_is_capped": len(pks) > _MAX_COUNTED_TRACES,
    }
    return render(request, "traces/export.html", context)
