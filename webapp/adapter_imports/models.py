"""The job that checks an uploaded adapter against its base model, and makes it a candidate."""

from django.db import models

from learning.types.records import Record
from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.projects.models import Project

STAGING_FOLDER = "adapter-imports"
"""The folder in the store in which uploads wait for a worker."""


class AdapterOrigin(Record):
    """Where an imported adapter came from. Its `config` keeps this under the key "imported"."""

    source: str
    """What the sender says, such as a repository or a path."""
    by: str
    weights_sha256: str
    """The hash of the file as it was sent."""
    trained_on: str
    """The base model's name in the adapter's own config."""
    rank: int
    lora_alpha: float
    use_rslora: bool


class AdapterImport(Job):
    # A run can start from the adapter only if its machine has the revision that is recorded here.
    queue = JobQueue.TRAINING

    project = models.ForeignKey(Project, models.CASCADE, related_name="adapter_imports")
    name = models.CharField(max_length=60)
    # The new candidate gets this one's base model, deployment and prompt, but not its adapter.
    base = models.ForeignKey(Candidate, models.RESTRICT, related_name="+")
    thinking = models.BooleanField(null=True)
    # An `AdapterOrigin`.
    stored_origin = models.JSONField()
    upload = models.UUIDField(unique=True)

    @property
    def origin(self) -> AdapterOrigin:
        return AdapterOrigin.model_validate(self.stored_origin)

    @property
    def staged_as(self) -> str:
        """The name of the upload's folder in the store."""
        return f"{STAGING_FOLDER}/{self.upload.hex}"

    def run(self) -> None:
        from webapp.adapter_imports.converting import run_import

        run_import(self)
