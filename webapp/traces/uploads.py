"""Keeps a file that came through the browser for a preview, and has a worker import it."""

import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from datetime import timedelta
from io import BufferedReader

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.formats.reader import ReadOptions
from learning.types.json_values import storable_text
from webapp.core.jobs import ACTIVE, State
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.core.storage.names import UPLOADS
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.importing import ImportProgress, Preview, import_file, preview
from webapp.traces.models import ImportJob, Upload
from webapp.traces.receipts import NEW_LABELS

# How long a file is kept if its import was never started, or failed.
_RETENTION = timedelta(days=1)
_MAX_NAME_LENGTH = 255


def save_upload(*, project: Project, name: str, chunks: Iterable[bytes], actor: str) -> Upload:
    """Write an uploaded file to the store, and return its row."""
    upload = Upload(
        project=project,
        name=storable_text(name)[:_MAX_NAME_LENGTH],
        stored_as=uuid.uuid4(),
        author=actor,
    )
    try:
        with store().writing(upload.file_name) as file:
            file.writelines(chunks)
            upload.size = file.tell()
    except StoreUnavailable as error:
        raise StoreUnavailable(f"{error} The file was not saved: upload it again later.") from error
    except OSError as error:
        raise UserError(f"The file could not be saved ({error.strerror}).") from error
    upload.save()
    return upload


def preview_upload(upload: Upload, options: ReadOptions) -> Preview:
    """Read the first few records of an upload."""
    try:
        stream = _open_upload(upload)
    except UserError as error:
        return Preview(problem=str(error))
    with stream:
        return preview(stream, options)


def _open_upload(upload: Upload) -> BufferedReader:
    try:
        return store().reading(upload.file_name)
    except FileNotFoundError as error:
        raise UserError("The file is no longer kept: upload it again.") from error
    except OSError as error:
        raise UserError(f"It cannot be opened ({error.strerror}).") from error


@transaction.atomic
def start_import(*, upload: Upload, options: ReadOptions, actor: str) -> ImportJob:
    """Queue an upload's import, unless it already has one."""
    job, created = ImportJob.objects.get_or_create(
        upload=upload,
        defaults={"options": asdict(options)},
    )
    if created:
        audit(upload.project, actor, "traces.import", file=upload.name)
        job.send()
    return job


def run_import(job: ImportJob) -> None:
    """Import the job's file, from where an earlier attempt stopped."""
    with _open_upload(job.upload) as stream:
        _import(job, stream)


def _import(job: ImportJob, stream: BufferedReader) -> None:
    upload = job.upload
    counts = Counter(job.counts)
    new_labels = counts.pop(NEW_LABELS, 0)
    earlier_progress = ImportProgress(counts, new_labels, entries=job.entries_read)
    progress_reports = import_file(
        project=upload.project,
        path=stream,
        options=ReadOptions(**job.options),
        via=upload.name,
        resume=earlier_progress,
    )
    # A batch that was committed counts, even if the job was cancelled meanwhile.
    this_attempt = ImportJob.objects.filter(pk=job.pk, attempt=job.attempt)
    for progress in progress_reports:
        this_attempt.update(
            counts=progress.all_counts,
            entries_read=progress.entries,
            bytes_read=progress.bytes_read,
        )
        if not job.update_if_held():
            return
    job.end(State.DONE)


def remove_unneeded_files() -> None:
    """Delete the uploaded files that no import will read."""
    now = timezone.now()
    cutoff = now - _RETENTION
    Upload.objects.filter(job=None, created_at__lt=cutoff).delete()

    # The files are listed first, so that the row of each is known by the time it is judged.
    files = store().walk(UPLOADS)
    unstarted = Upload.objects.filter(job=None)
    active = Upload.objects.filter(job__state__in=ACTIVE)
    recently_failed = Upload.objects.filter(job__state=State.FAILED, job__ended_at__gt=cutoff)
    needed = unstarted | active | recently_failed
    needed_names = {upload.file_name for upload in needed.only("stored_as")}

    for file in files:
        # A file is written before its row, so a new one may have no row yet.
        age_seconds = (now - file.modified_at).total_seconds()
        if age_seconds > settings.STRANDED_SECONDS and file.name not in needed_names:
            store().delete(file.name)
