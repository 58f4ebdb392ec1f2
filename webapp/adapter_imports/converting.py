"""Carries out a claimed import. Only a worker imports this, since it loads torch."""

from django.db import transaction

from learning.errors import UserError
from learning.models.peft_files import WEIGHTS_FILE
from learning.models.peft_import import convert_adapter
from webapp.adapter_imports.actions import remove_upload
from webapp.adapter_imports.models import AdapterImport
from webapp.core.errors import Conflict
from webapp.core.jobs import JobLost, State
from webapp.core.storage.files import store
from webapp.core.storage.folders import local_folder
from webapp.core.storage.scratch import temporary_folder
from webapp.deployments.actions import check_name, register_adapter, storing_adapter
from webapp.deployments.models import Candidate

_NO_RUBRIC = 0


def run_import(job: AdapterImport) -> None:
    """Check the upload against its base model, and make it a candidate."""
    if not store().exists(f"{job.staged_as}/{WEIGHTS_FILE}"):
        raise UserError("The adapter's files are no longer kept: import it again.")

    with local_folder(job.staged_as) as upload, temporary_folder() as scratch:
        files = scratch / "adapter"
        revision = convert_adapter(upload, files, job.base.model)
        try:
            with storing_adapter(project=job.project, name=job.name, files=files) as adapter_name:
                _finish(job, adapter_name, revision)
        except JobLost:
            return
    remove_upload(job)


@transaction.atomic
def _finish(job: AdapterImport, adapter_name: str, revision: str) -> None:
    job.project.lock()
    if not job.end(State.DONE):
        raise JobLost

    check_name(job.project, job.name)
    base = Candidate.objects.get(pk=job.base_id)
    if base.model != job.base.model or base.removed_at:
        raise Conflict(f"{base} was changed or removed meanwhile: import the adapter again.")

    # The adapter does not descend from the one that this candidate may have.
    base.adapter = None
    origin = job.origin
    register_adapter(
        name=job.name,
        adapter_name=adapter_name,
        parent=base,
        base_revision=revision,
        rubric_version=_NO_RUBRIC,
        task_ids=[],
        sft_example_ids=[],
        config={"rank": origin.rank, "thinking": job.thinking, "imported": origin.as_json()},
        seed=0,
    )
