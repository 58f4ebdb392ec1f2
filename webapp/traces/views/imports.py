"""The pages on which an admin uploads a file, sees how it will be read, and follows its import."""

from dataclasses import dataclass, field

from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from learning.errors import UserError
from learning.formats.entries import RefusedEntry, TraceEntry
from learning.formats.native import LabelRecord
from learning.formats.reader import ReadOptions
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces.importing import GUESSED_ENCODING, preview
from webapp.traces.models import ImportJob, Source, Upload
from webapp.traces.receipts import NO_CONTENT_ADVICE, describe_counts, position_of
from webapp.traces.records import trace_row
from webapp.traces.uploads import save_upload, start_import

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
    "timestamp": "Time",
    "user_id": "User",
    "session_id": "Session",
    "group": "Group",
}


@dataclass(frozen=True)
class _ColumnChoice:
    """A menu that asks which of a table's columns has one meaning."""

    name: str
    title: str
    chosen_header: str | None


@dataclass(frozen=True)
class _PreviewRow:
    """A record as it would be stored, or why it would be refused."""

    position: str
    error: str = ""
    first_question: str = ""
    last_reply: str = ""
    message_count: int = 0
    labels: list[LabelRecord] = field(default_factory=list)


@project_view(Role.ADMIN)
def imports(request: PageRequest) -> HttpResponse:
    """List the latest uploads, or take a new one."""
    if request.method != "POST":
        uploads = request.project.uploads.select_related("job").order_by("-pk")
        return render(request, "traces/imports.html", {"uploads": uploads[:_MAX_UPLOADS]})

    file = request.FILES.get("file")
    if file is None:
        raise UserError("Choose a file.")
    upload = save_upload(
        project=request.project,
        name=file.name or "file",
        chunks=file.chunks(),
        actor=request.user.username,
    )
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
    if preview(upload.path, options).problem:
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


def _read_options(form: QueryDict) -> ReadOptions:
    columns = {name: storable_text(str(form[name])) for name in _COLUMN_TITLES if name in form}
    label_source = form.get("label_source", "")
    if label_source not in Source.values:
        label_source = Source.REVIEWER.value
    return ReadOptions(
        columns=columns,
        encoding=storable_text(form.get("encoding", "")).strip(),
        label_source=label_source,
    )


def _render_job(request: PageRequest, upload: Upload, job: ImportJob) -> HttpResponse:
    refused = request.project.refused.filter(via=upload.name, created_at__gte=job.created_at)
    context = {
        "job": job,
        "summary": describe_counts(job.counts),
        "stopped_early": job.state in (State.CANCELLED, State.FAILED),
        "no_content_advice": NO_CONTENT_ADVICE,
        "refused_records": refused.defer("data").order_by("pk")[:_MAX_REFUSED_RECORDS],
    }
    return render(request, "traces/import_job.html", context)


def _render_preview(request: PageRequest, upload: Upload, options: ReadOptions) -> HttpResponse:
    file_preview = preview(upload.path, options)
    reader = file_preview.reader
    columns = reader.columns if reader else None

    column_choices = []
    if columns:
        for name, title in _COLUMN_TITLES.items():
            column_choices.append(_ColumnChoice(name, title, columns.chosen.get(name)))

    context = {
        "upload": upload,
        "reader": reader,
        "problem": file_preview.problem,
        "rows": [_preview_row(entry) for entry in file_preview.entries],
        "options": options,
        "columns": columns,
        "column_choices": column_choices,
        "sources": Source,
        "guessed_encoding_notice": GUESSED_ENCODING,
    }
    return render(request, "traces/import_preview.html", context)


def _preview_row(entry: TraceEntry | RefusedEntry) -> _PreviewRow:
    position = position_of(entry)
    if isinstance(entry, RefusedEntry):
        return _PreviewRow(position, error=entry.error)

    row = trace_row(entry.record)
    return _PreviewRow(
        position,
        first_question=row["first_question"],
        last_reply=row["last_reply"],
        message_count=len(entry.record.messages),
        labels=entry.record.labels,
    )
