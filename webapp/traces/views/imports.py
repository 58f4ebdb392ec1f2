"""The pages on which an admin uploads a file, sees how it will be read, and follows its import."""

from dataclasses import dataclass, field
from datetime import datetime

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from learning.errors import UserError
from learning.formats.dates import DateOrder
from learning.formats.entries import RefusedEntry, TraceEntry
from learning.formats.native import LabelRecord
from learning.formats.reader import ReadOptions
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.core.storage.errors import StoreUnavailable
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces.importing import all_refused_alike, notices_about
from webapp.traces.models import ImportJob, Source, Upload
from webapp.traces.receipts import NO_CONTENT_ADVICE, are_alike, describe_counts, position_of
from webapp.traces.records import trace_row
from webapp.traces.uploads import preview_upload, save_upload, start_import

_MAX_UPLOADS = 20
_MAX_REFUSED_RECORDS = 50
# What a table's column can hold, and how the page names it.
_COLUMN_TITLES = {
    "input": "User's message",
    "context": "Its second part, if any",
    "output": "Model's reply",
    "messages": "Or all messages, as JSON",
    "system": "System prompt",
    "verdict": "Good or bad",
    "correction": "Correction",
    "note": "Note",
    "id": "Id",
    "timestamp": "Date, or date and time",
    "time_of_day": "Time of day, if apart",
    "user_id": "User",
    "session_id": "Session",
    "group": "Group",
}
_DATE_ORDER_TITLES = {
    "": "As the dates show",
    DateOrder.DAY_FIRST.value: "Day first: 31/01/2026",
    DateOrder.MONTH_FIRST.value: "Month first: 01/31/2026",
}


@dataclass(frozen=True)
class _ColumnChoice:
    """A menu that asks which of a table's columns has one meaning."""

    name: str
    title: str
    chosen_header: str
    is_detected: bool
    """Whether the reader made the choice, and not the user."""


@dataclass(frozen=True)
class _PreviewRow:
    """A record as it would be stored, or why it would be refused."""

    position: str
    error: str = ""
    timestamp: datetime | None = None
    user_id: str = ""
    first_question: str = ""
    last_reply: str = ""
    message_count: int = 0
    labels: list[LabelRecord] = field(default_factory=list)


@project_view(Role.ADMIN)
def imports(request: PageRequest) -> HttpResponse:
    """List the latest uploads, or take a new one."""
    if request.method != "POST":
        return _render_uploads(request)

    file = request.FILES.get("file")
    if file is None:
        raise UserError("Choose a file.")
    try:
        upload = save_upload(
            project=request.project,
            name=file.name or "file",
            chunks=file.chunks(),
            actor=request.user.username,
        )
    except StoreUnavailable as error:
        return _render_outage(request, error)
    url = reverse("import", args=[request.project, upload.pk])
    return HttpResponseClientRedirect(url) if request.htmx else redirect(url)


@project_view(Role.ADMIN)
def import_page(request: PageRequest, pk: int) -> HttpResponse:
    """Show an upload's preview or, once it has started, its import. A POST starts the import."""
    upload = get_object_or_404(request.project.uploads, pk=pk)
    job = ImportJob.objects.filter(upload=upload).first()
    if job:
        return _render_job(request, upload, job)
    if request.method != "POST":
        return _render_preview(request, upload, _read_options(request.GET))

    options = _read_options(request.POST)
    if preview_upload(upload, options).problem:
        return _render_preview(request, upload, options)
    start_import(upload=upload, options=options, actor=request.user.username)
    return redirect("import", request.project, pk)


@project_view(Role.ADMIN)
@require_POST
def cancel_import(request: PageRequest, pk: int) -> HttpResponse:
    """Stop an import. What it has stored stays."""
    job = get_object_or_404(ImportJob, upload__project=request.project, upload=pk)
    job.cancel()
    return redirect("import", request.project, pk)


def _render_uploads(request: PageRequest) -> HttpResponse:
    uploads = request.project.uploads.select_related("job").order_by("-pk")
    return render(request, "traces/imports.html", {"uploads": uploads[:_MAX_UPLOADS]})


def _render_outage(request: PageRequest, cause: StoreUnavailable) -> HttpResponse:
    """Answer 503. The upload form's script shows the plain text."""
    if request.htmx:
        response = HttpResponse(str(cause), content_type="text/plain; charset=utf-8")
    else:
        messages.error(request, str(cause))
        response = _render_uploads(request)
    response.status_code = 503
    response["Retry-After"] = "30"
    return response


def _read_options(form: QueryDict) -> ReadOptions:
    """Read the preview's form. A menu that was left as it was detected is no choice."""
    columns = {
        name: storable_text(str(form[name]))
        for name in _COLUMN_TITLES
        if name in form and form[name] != form.get(f"detected_{name}")
    }
    date_order = form.get("date_order", "")
    label_source = form.get("label_source", "")
    if label_source not in Source.values:
        label_source = Source.REVIEWER.value
    return ReadOptions(
        columns=columns,
        encoding=storable_text(form.get("encoding", "")).strip(),
        label_source=label_source,
        date_order=date_order if date_order in _DATE_ORDER_TITLES else "",
        sheet=storable_text(form.get("sheet", "")),
    )


def _render_job(request: PageRequest, upload: Upload, job: ImportJob) -> HttpResponse:
    refused = request.project.refused.filter(via=upload.name, created_at__gte=job.created_at)
    refused_records = list(refused.defer("data").order_by("pk")[:_MAX_REFUSED_RECORDS])
    common_cause = _common_cause(job, list(refused.order_by("pk").values_list("error", flat=True)))
    context = {
        "job": job,
        "common_cause": common_cause,
        "summary": describe_counts(job.counts),
        "stopped_early": job.state in (State.CANCELLED, State.FAILED),
        "no_content_advice": NO_CONTENT_ADVICE,
        "refused_records": [] if common_cause else refused_records,
    }
    return render(request, "traces/import_job.html", context)


def _common_cause(job: ImportJob, causes: list[str]) -> str:
    """Return a sentence if all of a finished import's records were refused alike."""
    if job.state != State.DONE or len(causes) < 2 or job.counts.get("refused") != job.entries_read:
        return ""
    if not all(are_alike(causes[0], cause) for cause in causes):
        return ""
    return all_refused_alike(job.entries_read, causes[0])


def _render_preview(request: PageRequest, upload: Upload, options: ReadOptions) -> HttpResponse:
    file_preview = preview_upload(upload, options)
    reader = file_preview.reader
    columns = reader.columns if reader else None

    column_choices = []
    if columns:
        for name, title in _COLUMN_TITLES.items():
            header = columns.chosen.get(name, "")
            column_choices.append(_ColumnChoice(name, title, header, name not in options.columns))

    rows = [_preview_row(entry) for entry in file_preview.entries]
    fail_alike = len(rows) > 1 and all(
        row.error and are_alike(row.error, rows[0].error) for row in rows
    )
    context = {
        "upload": upload,
        "reader": reader,
        "problem": file_preview.problem,
        "rows": [] if fail_alike else rows,
        "common_cause": rows[0].error if fail_alike else "",
        "options": options,
        "columns": columns,
        "column_choices": column_choices,
        "sources": Source,
        "has_labels": any(row.labels for row in rows),
        "date_orders": _DATE_ORDER_TITLES,
        "notices": notices_about(reader, options) if reader else [],
    }
    return render(request, "traces/import_preview.html", context)


def _preview_row(entry: TraceEntry | RefusedEntry) -> _PreviewRow:
    position = position_of(entry)
    if isinstance(entry, RefusedEntry):
        return _PreviewRow(position, error=entry.error)

    row = trace_row(entry.record)
    return _PreviewRow(
        position,
        timestamp=entry.record.timestamp,
        user_id=entry.record.user_id,
        first_question=row["first_question"],
        last_reply=row["last_reply"],
        message_count=len(entry.record.messages),
        labels=entry.record.labels,
    )
