import os
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models

from learning.serving.client import InferenceError
from webapp.projects.models import Project


class BuiltinServer(models.Model):
    """Where `tracewheel up` is serving a base model right now."""

    model = models.CharField(max_length=500, unique=True)
    url = models.CharField(max_length=200)


class Endpoint(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="endpoints")
    # Empty for the built-in server.
    url = models.CharField(max_length=500, blank=True)
    # The environment variable that holds the endpoint's key, which is never stored.
    key_variable = models.CharField(max_length=100, blank=True)

    @property
    def api_key(self) -> str:
        return os.environ.get(self.key_variable, "") if self.key_variable else ""


class Adapter(models.Model):
    """Immutable, in the database and on disk."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="adapters")
    name = models.CharField(max_length=150, unique=True)
    parent = models.ForeignKey("self", models.RESTRICT, null=True)
    base_model = models.CharField(max_length=500)
    base_revision = models.CharField(max_length=64, blank=True)
    rubric_version = models.PositiveIntegerField()
    task_ids = models.JSONField()
    # Digests of the (task, reference) pairs that this adapter or an ancestor was shown.
    taught = models.JSONField()
    config = models.JSONField()
    seed = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(auto_now_add=True)

    @property
    def path(self) -> Path:
        return Path(settings.HOME, "adapters", self.name)

    def lineage(self) -> list["Adapter"]:
        """Itself, then its ancestors."""
        found = [self]
        while parent := found[-1].parent:
            found.append(parent)
        return found


class Candidate(models.Model):
    """What is served and compared."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="candidates")
    name = models.CharField(max_length=100)
    endpoint = models.ForeignKey(Endpoint, models.RESTRICT)
    model = models.CharField(max_length=500)
    adapter = models.ForeignKey(Adapter, models.RESTRICT, null=True)
    system_prompt = models.TextField(blank=True)
    decoding = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="candidate_name_is_unique")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def known_as(self) -> set[str]:
        """What a trace of this candidate may give as its model."""
        return {self.name, self.project.name, self.adapter.name if self.adapter else self.model}

    def url(self) -> str:
        if self.endpoint.url:
            return self.endpoint.url
        if server := BuiltinServer.objects.filter(model=self.model).first():
            return server.url
        raise InferenceError(
            f"No built-in server has {self.model} loaded yet: see what `tracewheel up` printed.",
            503,
        )

    def request(self, asked: dict[str, Any]) -> dict[str, Any]:
        """A chat request as this candidate answers it."""
        messages = asked["messages"]
        if self.system_prompt:
            spoken = [m for m in messages if m["role"] not in ("system", "developer")]
            messages = [{"role": "system", "content": self.system_prompt}, *spoken]
        model = self.adapter.name if self.adapter else self.model
        return {**asked, **self.decoding, "model": model, "messages": messages}


class Champion(models.Model):
    """One row for each project, so that there is never none and never two."""

    project = models.OneToOneField(Project, models.CASCADE)
    candidate = models.ForeignKey(Candidate, models.RESTRICT)


def champion_of(project: Project) -> Candidate:
    return Candidate.objects.select_related("endpoint", "adapter").get(champion__project=project)
