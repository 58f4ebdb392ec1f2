"""Upload a file, see how it will be read, and follow its import."""

from django.http import HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRedirect

from learning.errors import UserError
from learning.formats.entries import Found
from learning.formats.reader import ReadOptions
from learning.types.json_values import storable_text
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.traces.importing import GUESSED_ENCODING, preview
from webapp.traces.models import ImportJob, Source, Upload
from webapp.traces.receipts import NO_CONTENT, position_of, summary
from webapp.traces.records import trace_row
from webapp.traces.uploads import keep_upload, start_import

_MEANINGS = {
    "input": "User's message",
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


@project_view(Role.ADMIN)
def imports(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        uploads = request.project.uploads.select_related("job").order_by("-pk")[:20]
        return render(request, "traces/imports.html", {"uploads": uploads})
    if (file := request.FILES.get("file")) is None:
        raise UserError("Choose a file.")
    upload = keep_upload(
        project=request.project,
        name=file.name or "file",
        chunks=file.chunks(),
        actor=request.user.username,
    )
    url = reverse("import", args=[request.project, upload.pk])
    return HttpResponseClientRedirect(url) if request.htmx else redirect(url)


def _options(form: QueryDict) -> ReadOptions:
    chosen = {name: storable_text(str(form[name])) for name in _MEANINGS if name in form}
    source = form.get("label_source", "")
    return ReadOptions(
        columns=chosen,
        encoding=storable_text(form.get("encoding", "")).strip(),
        label_source=source if source in Source.values else Source.REVIEWER.value,
    )


@project_view(Role.ADMIN)
def import_page(request: PageRequest, pk: int) -> HttpResponse:
    upload = get_object_or_404(request.project.uploads, pk=pk)
    if job := ImportJob.objects.filter(upload=upload).first():
        refused = request.project.refused.filter(via=upload.name, created_at__gte=job.created_at)
        context = {
            "job": job,
            "summary": summary(job.counts),
            "no_content": NO_CONTENT,
            "refused": refused.defer("data").order_by("pk")[:50],
        }
        return render(request, "traces/import_job.html", context)
    if request.method != "POST":
        return _preview(request, upload, _options(request.GET))
    options = _options(request.POST)
    if preview(upload.path, options).problem:
        return _preview(request, upload, options)
    start_import(upload=upload, options=options, actor=request.user.username)
    return redirect("import", request.project, pk)


def _preview(request: PageRequest, upload: Upload, options: ReadOptions) -> HttpResponse:
    seen = preview(upload.path, options)
    columns = seen.reader.columns if seen.reader else None
    rows = [
        {"position": position_of(entry), "entry": entry}
        | (trace_row(entry.record) if isinstance(entry, Found) else {})
        for entry in seen.entries
    ]
    context = {
        "upload": upload,
        "seen": seen,
        "rows": rows,
        "options": options,
        "columns": columns,
        "choices": [
            (name, title, columns and columns.chosen.get(name)) for name, title in _MEANINGS.items()
        ],
        "sources": Source,
        "guessed": GUESSED_ENCODING if seen.reader and seen.reader.guessed_encoding else "",
    }
    return render(request, "traces/import_preview.html", context)


@project_view(Role.ADMIN)
@require_POST
def cancel_import(request: PageRequest, pk: int) -> HttpResponse:
    get_object_or_404(ImportJob, upload__project=request.project, upload=pk).cancel()
    return redirect("import", request.project, pk)
