"""The API's routes that upload a file of traces, preview it and import it."""

from typing import Any, Literal

from django.shortcuts import get_object_or_404
from ninja import File, Router, UploadedFile
from pydantic import Field

from learning.errors import UserError
from learning.formats.entries import RefusedEntry, TraceEntry
from learning.formats.native import Source
from learning.formats.reader import ReadOptions
from learning.types.json_values import storable
from learning.types.records import Record
from webapp.core.jobs import State
from webapp.core.requests import Plain, StrictRequest
from webapp.projects.access import KeyRequest
from webapp.traces.importing import notices_about
from webapp.traces.models import ImportJob, Upload
from webapp.traces.receipts import describe_counts, position_of
from webapp.traces.uploads import preview_upload, save_upload, start_import

router = Router(tags=["traces"])


class ReadRequest(StrictRequest):
    """How to read a file. What is left out is detected."""

    columns: dict[Plain, Plain] = Field({}, description='Such as {"input": "Question"}.')
    encoding: Plain = ""
    label_source: Source = Field("reviewer", description="Whose verdicts a table holds.")
    date_order: Literal["", "day-first", "month-first"] = ""
    sheet: Plain = ""


class ImportResponse(Record):
    """An uploaded file, and what has become of its records."""

    id: int
    name: str
    size: int
    state: State | None = Field(description="Null until the import is started.")
    error: str
    counts: dict[str, int]
    summary: str


class ImportPreview(Record):
    """A file's first records, as they would be read."""

    format: str
    columns: dict[str, str]
    notices: list[str]
    records: list[dict[str, Any]]
    refusals: list[str]


def _upload(request: KeyRequest, pk: int) -> Upload:
    return get_object_or_404(request.auth.project.uploads, pk=pk)


def _options_in(body: ReadRequest | None) -> ReadOptions:
    return ReadOptions(**(body or ReadRequest()).model_dump())


def _describe(upload: Upload) -> ImportResponse:
    job = ImportJob.objects.filter(upload=upload).first()
    return ImportResponse(
        id=upload.pk,
        name=upload.name,
        size=upload.size,
        state=State(job.state) if job else None,
        error=job.error if job else "",
        counts=job.counts if job else {},
        summary=describe_counts(job.counts) if job else "",
    )


@router.post("/imports", response=ImportResponse)
def post_upload(request: KeyRequest, file: File[UploadedFile]) -> ImportResponse:
    """Upload a file in any known format. It is kept for a day, unless its import is started."""
    key = request.auth
    name = file.name or "file"
    upload = save_upload(project=key.project, name=name, chunks=file.chunks(), actor=key.actor)
    return _describe(upload)


@router.post("/imports/{int:pk}/preview", response=ImportPreview)
def post_preview(request: KeyRequest, pk: int, body: ReadRequest | None = None) -> ImportPreview:
    """Read the file's first records, and store nothing."""
    options = _options_in(body)
    preview = preview_upload(_upload(request, pk), options)
    reader = preview.reader
    if preview.problem or reader is None:
        raise UserError(preview.problem)

    records = []
    refusals = []
    for entry in preview.entries:
        if isinstance(entry, TraceEntry):
            records.append(entry.record.model_dump(mode="json", exclude_defaults=True))
        elif isinstance(entry, RefusedEntry):
            refusals.append(f"{position_of(entry)} would be refused. {entry.error}")
    return ImportPreview(
        format=reader.format,
        columns=reader.columns.chosen if reader.columns else {},
        notices=notices_about(reader, options),
        records=storable(records, set()),
        refusals=refusals,
    )


@router.post("/imports/{int:pk}/start", response=ImportResponse)
def post_import_start(
    request: KeyRequest, pk: int, body: ReadRequest | None = None
) -> ImportResponse:
    """Import the file in the background. A repeat changes nothing."""
    upload = _upload(request, pk)
    if not ImportJob.objects.filter(upload=upload).exists():
        options = _options_in(body)
        if problem := preview_upload(upload, options).problem:
            raise UserError(problem)
        start_import(upload=upload, options=options, actor=request.auth.actor)
    return _describe(upload)


@router.get("/imports/{int:pk}", response=ImportResponse)
def get_import(request: KeyRequest, pk: int) -> ImportResponse:
    """Return an import's progress."""
    return _describe(_upload(request, pk))


@router.post("/imports/{int:pk}/cancel", response=ImportResponse)
def post_import_cancel(request: KeyRequest, pk: int) -> ImportResponse:
    """Stop an import. What it has stored stays."""
    upload = _upload(request, pk)
    get_object_or_404(ImportJob, upload=upload).cancel()
    return _describe(upload)
