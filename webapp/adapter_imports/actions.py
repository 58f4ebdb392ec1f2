"""Takes an uploaded adapter, and hands it to a worker. Nothing here needs torch."""

import hashlib
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from django.db import transaction

from learning.errors import UserError
from learning.models.peft_files import CONFIG_FILE, WEIGHTS_FILE, read_config, read_layers
from webapp.adapter_imports.models import AdapterImport, AdapterOrigin
from webapp.adapter_imports.requests import AdapterImportRequest
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.core.storage.folders import save_folder
from webapp.core.storage.scratch import temporary_folder
from webapp.deployments.actions import check_name, training_parent
from webapp.deployments.models import Candidate
from webapp.projects.actions import audit
from webapp.projects.models import Project


def start_adapter_import(
    *,
    project: Project,
    asked: AdapterImportRequest,
    config: bytes,
    weights: Iterable[bytes],
    actor: str,
) -> AdapterImport:
    """Check the files as far as the base model is not needed, and queue the rest.

    The same adapter under the same name gives its earlier import, so a pipeline can be run again.
    """
    settings = read_config(config)
    with transaction.atomic():
        project.lock()
        base = training_parent(project, asked.base)
    if not asked.same_base:
        _check_base_name(settings.base_model_name_or_path, base)

    try:
        with temporary_folder() as folder:
            (folder / CONFIG_FILE).write_bytes(config)
            weights_sha256 = _write_and_hash(weights, folder / WEIGHTS_FILE)
            read_layers(folder / WEIGHTS_FILE, settings.r)

            origin = AdapterOrigin(
                source=asked.source,
                by=actor,
                weights_sha256=weights_sha256,
                trained_on=settings.base_model_name_or_path,
                rank=settings.r,
                lora_alpha=settings.lora_alpha,
                use_rslora=settings.use_rslora,
            )
            job = AdapterImport(
                project=project,
                name=asked.name,
                base=base,
                thinking=asked.thinking,
                stored_origin=origin.as_json(),
                upload=uuid.uuid4(),
            )
            if earlier := _earlier_import(job):
                return earlier
            # This may be slow, so no lock is held. A sweep removes what gets no row.
            save_folder(job.staged_as, folder)
    except OSError as error:
        raise UserError(f"The adapter could not be saved ({error.strerror or error}).") from error
    return _queue(job)


def _check_base_name(trained_on: str, base: Candidate) -> None:
    """Refuse another model's adapter. A base model and its chat model have the same shapes."""
    if trained_on and _short_name(trained_on) != _short_name(base.model):
        raise UserError(
            f"The adapter was trained on {trained_on}, and {base} is {base.model}: name another "
            "candidate as its base, or set same_base (--same-base) if the two are one model."
        )


def _short_name(model: str) -> str:
    """Return a model's name without its owner or its parent folders."""
    return re.split(r"[/\\]", model.rstrip("/\\"))[-1].casefold()


def _write_and_hash(chunks: Iterable[bytes], file: Path) -> str:
    digest = hashlib.sha256()
    with file.open("wb") as opened:
        for chunk in chunks:
            digest.update(chunk)
            opened.write(chunk)
    return digest.hexdigest()


def _earlier_import(job: AdapterImport) -> AdapterImport | None:
    """Return the import that this one repeats. Raise Conflict if anything else has its name."""
    project = job.project
    standing = project.adapter_imports.filter(name=job.name, state__in=[*ACTIVE, State.DONE])
    earlier = standing.first()
    was_removed = project.candidates.filter(name=job.name).exclude(removed_at=None).exists()
    if earlier and _identity(earlier) == _identity(job) and not was_removed:
        return earlier

    check_name(project, job.name)
    if earlier:
        raise Conflict(f"Another adapter is being imported as {job.name}.")
    return None


def _identity(job: AdapterImport) -> tuple[object, ...]:
    origin = job.origin
    scale = (origin.lora_alpha, origin.use_rslora)
    return origin.weights_sha256, scale, job.thinking, job.base.model, job.base.endpoint_id


@transaction.atomic
def _queue(job: AdapterImport) -> AdapterImport:
    job.project.lock()
    if earlier := _earlier_import(job):
        return earlier

    job.save()
    origin = job.origin
    audit(job.project, origin.by, "adapter.import", candidate=job.name, source=origin.source)
    job.send()
    return job


def remove_upload(job: AdapterImport) -> None:
    """Delete a job's uploaded files. If the store is away, the sweep does so later."""
    with suppress(StoreUnavailable):
        store().delete_folder(job.staged_as)
