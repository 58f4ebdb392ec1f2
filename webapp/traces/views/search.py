"""The list of traces, and the pages that export or act on a filter's results."""

import uuid
from itertools import islice
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces import search
from webapp.traces.bulk import flags_of, start_bulk_action
from webapp.traces.downloads import download
from webapp.traces.export import FORMATS, raw_lines
from webapp.traces.filter_form import FilterForm
from webapp.traces.filters import TraceFilter, read_filter
from webapp.traces.lookups import find_trace, trace_or_thread
from webapp.traces.models import BulkAction, Source, Split, Verdict

_PAGE_SIZE = 50
_EARLIER_JOBS_LISTED = 20
_MAX_COUNTED_TRACES = 10_000
# A longer number may not fit a 64-bit column.
_MAX_PK_DIGITS = 18
# The list shows these without "More filters" being open.
_VISIBLE_FILTERS = {"q", "label", "saved_list"}


def _filter_in(request: PageRequest) -> TraceFilter:
    return read_filter(dict(request.GET.lists()))


@project_view(Role.VIEWER)
def trace_list(request: PageRequest) -> HttpResponse:
    """Show one page of the traces that match the filter in the URL."""
    project = request.project
    cursor = request.GET.get("cursor", "")
    form = FilterForm(request.GET)
    context: dict[str, Any] = {"formats": FORMATS, "form": form}
    try:
        trace_filter = _filter_in(request)
        pks, next_cursor = search.page_of(project, trace_filter, cursor=cursor, limit=_PAGE_SIZE)
    except UserError as error:
        context |= {
            "problem": _describe_errors(form) or error,
            "show_filter_form": True,
            "show_more_filters": True,
        }
        return render(request, "traces/list.html", context, status=400)

    traces = project.traces.filter(pk__in=pks).defer("messages", "tools", "metadata")
    conditions = trace_filter.given()
    is_filtered = bool(conditions)
    trace_with_id = trace_or_thread(project, trace_filter.q) if trace_filter.q else None
    context |= {
        "traces": traces.order_by("-pk").prefetch_related("labels", "scores"),
        "next_cursor": next_cursor,
        "is_filtered": is_filtered,
        "filters_by_verdict": trace_filter.label in Verdict.values
        and trace_filter.source != Source.USER.value,
        "show_filter_form": is_filtered or bool(pks),
        "show_more_filters": not _VISIBLE_FILTERS.issuperset(conditions),
        "saved_list": search.require_saved_list(project, trace_filter),
        "is_trainable": is_filtered and trace_filter.split in (None, Split.TRAIN),
        "trace_with_id": trace_with_id,
    }
    return render(request, "traces/list.html", context)


def _describe_errors(form: FilterForm) -> str:
    """Name the filter's faults by their fields' labels, or return an empty string."""
    sentences = [f"Check “{field.label}”." for field in form if field.errors]
    sentences += map(str, form.non_field_errors())
    return " ".join(["The filter is not valid.", *sentences]) if sentences else ""


@project_view(Role.VIEWER)
def by_id(request: PageRequest) -> HttpResponse:
    """Redirect to the conversation that a sender's id names."""
    trace, _ = find_trace(request.project, request.GET.get("id", ""))
    if trace is None:
        raise Http404
    return redirect("conversation", request.project, trace.pk)


@project_view(Role.VIEWER)
def raw(request: PageRequest, pk: int) -> HttpResponse:
    """Show the records that a trace was made from, as they were sent."""
    trace = get_object_or_404(request.project.traces, pk=pk)
    return HttpResponse("".join(raw_lines(trace)), content_type="text/plain; charset=utf-8")


@project_view(Role.VIEWER)
def export(request: PageRequest) -> HttpResponseBase:
    """Download the traces that match the filter in the URL."""
    return download(
        request,
        project=request.project,
        trace_filter=_filter_in(request),
        format_name=request.GET.get("format", "tracewheel"),
        actor=request.user.username,
    )


@project_view(Role.REVIEWER)
def bulk(request: PageRequest) -> HttpResponse:
    """Offer the actions on all the traces that match the filter in the URL. A POST starts one."""
    trace_filter = _filter_in(request)
    saved_list = search.require_saved_list(request.project, trace_filter)
    if request.method == "POST":
        return _start_bulk_job(request, trace_filter)

    newest_first = search.matching_pks(request.project, trace_filter)
    pks = list(islice(newest_first, _MAX_COUNTED_TRACES + 1))
    context = {
        "conditions": trace_filter.given(),
        "saved_list": saved_list,
        "matches": _counted(len(pks)),
        "newest_pk": pks[0] if pks else 0,
        "token": uuid.uuid4(),
        "earlier_jobs": request.project.bulk_jobs.order_by("-pk")[:_EARLIER_JOBS_LISTED],
    }
    return render(request, "traces/bulk.html", context)


def _counted(count: int) -> str:
    if count > _MAX_COUNTED_TRACES:
        return f"more than {_MAX_COUNTED_TRACES:,} traces"
    return f"{count:,} trace{pluralize(count)}"


def _start_bulk_job(request: PageRequest, trace_filter: TraceFilter) -> HttpResponse:
    form = request.POST
    try:
        action = BulkAction(form["action"])
        token = uuid.UUID(form["token"])
        newest_pk = abs(int(form["newest"][:_MAX_PK_DIGITS]))
    except (KeyError, ValueError) as error:
        raise UserError("Choose an action.") from error

    if action == BulkAction.DELETE:
        if not request.can_admin:
            raise PermissionDenied
        if not form.get("confirmed"):
            raise UserError("Confirm that the traces are to be deleted.")

    job = start_bulk_action(
        project=request.project,
        trace_filter=trace_filter,
        newest_pk=newest_pk,
        action=action,
        text=form.get("text", ""),
        token=token,
        actor=request.user.username,
    )
    return redirect("bulk-job", request.project, job.pk)


@project_view(Role.REVIEWER)
def bulk_job(request: PageRequest, pk: int) -> HttpResponse:
    """Show the progress of a bulk action."""
    job = get_object_or_404(request.project.bulk_jobs, pk=pk)
    context: dict[str, Any] = {"job": job}
    if job.action in (BulkAction.GOOD, BulkAction.BAD) and not job.active:
        context["standing_flags"] = flags_of(job).filter(withdrawn=False).count()
    return render(request, "traces/bulk_job.html", context)


@project_view(Role.REVIEWER)
@require_POST
def cancel_bulk_job(request: PageRequest, pk: int) -> HttpResponse:
    """Stop a bulk action. What it has done stays."""
    job = get_object_or_404(request.project.bulk_jobs, pk=pk)
    job.cancel()
    return redirect("bulk-job", request.project, pk)
