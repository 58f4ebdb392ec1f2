"""Files that came through the browser: kept for a preview, then imported by a worker."""

import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.formats.reader import ReadOptions
from learning.types.json_values import storable_text
from webapp.core.jobs import ACTIVE, State
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.importing import ImportProgress, import_file
from webapp.traces.models import ImportJob, Upload

_KEPT_UNSTARTED = timedelta(days=1)


def keep_upload(*, project: Project, name: str, chunks: Iterable[bytes], actor: str) -> Upload:
    upload = Upload(
        project=project, name=storable_text(name)[:255], stored_as=uuid.uuid4(), author=actor
    )
    try:
        upload.path.parent.mkdir(exist_ok=True)
        with upload.path.open("wb") as file:
            upload.size = sum(map(file.write, chunks))
    except OSError as error:
        upload.path.unlink(missing_ok=True)
        raise UserError(f"The file could not be saved ({error.strerror}).") from error
    upload.save()
    return upload


@transaction.atomic
def start_import(*, upload: Upload, options: ReadOptions, actor: str) -> ImportJob:
    job, new = ImportJob.objects.get_or_create(upload=upload, defaults={"options": asdict(options)})
    if new:
        audit(upload.project, actor, "traces.import", file=upload.name)
        job.send()
    return job


def run_import(job: ImportJob) -> None:
    upload = job.upload
    for progress in import_file(
        project=upload.project,
        path=upload.path,
        options=ReadOptions(**job.options),
        via=upload.name,
        resume=ImportProgress(Counter(job.counts), job.entries_read),
    ):
        if not job.update_if_held(
            counts=progress.counts, entries_read=progress.entries, bytes_read=progress.bytes_read
        ):
            return
    job.end(State.DONE)


def remove_spent_files() -> None:
    Upload.objects.filter(job=None, created_at__lt=timezone.now() - _KEPT_UNSTARTED).delete()
    waiting = Upload.objects.filter(job=None) | Upload.objects.filter(job__state__in=ACTIVE)
    waiting |= Upload.objects.filter(
        job__state=State.FAILED, job__ended_at__gt=timezone.now() - _KEPT_UNSTARTED
    )
    needed = {name.hex for name in waiting.values_list("stored_as", flat=True)}
    for file in settings.HOME.glob("uploads/*"):
        # A file is written before its row.
        settled = timezone.now().timestamp() - file.stat().st_mtime > settings.STRANDED_SECONDS
        if settled and file.name not in needed:
            file.unlink(missing_ok=True)
