"""Model servers, adapters, candidates and the champion."""

from pathlib import Path
from typing import Self

from django.conf import settings
from django.db import models
from django.shortcuts import get_object_or_404
from django.utils import timezone
from pydantic import Field

from learning.sampling.best_of_n import Selection
from learning.types.json_values import storable_text
from learning.types.records import Record
from learning.types.system_prompt import SystemPrompt
from webapp.core.data_folder import SERVED_ADAPTERS
from webapp.core.storage.names import ADAPTERS
from webapp.projects.models import Project
from webapp.traces.fields import OrderedJSONField

DEFAULT_FALLBACK_SECONDS = 60
_SYNCED_FOLDER = "/adapters"


def adapters_folder() -> Path:
    """Return the data folder's `adapters/`. With an object store it is empty."""
    return Path(settings.HOME, ADAPTERS)


def served_folder(*, built_in: bool = False) -> str:
    """Return where a server sees the adapters, unless its replica says otherwise."""
    if not settings.STORAGE_URL:
        own_folder = str(adapters_folder())
        return own_folder if built_in else settings.ADAPTER_FOLDER or own_folder
    if built_in:
        return str(settings.HOME / SERVED_ADAPTERS)
    return settings.ADAPTER_FOLDER or _SYNCED_FOLDER


class StoredSelection(Record):
    """How a candidate picks among several samples. It stays fixed while the rubric changes."""

    selection: Selection = Field(alias="asked")
    rubric_version: int | None = None
    """The rubric that scores the samples. A majority vote has none."""
    labels_until: str | None = None
    """The time, in ISO format, up to which labels fit that rubric's learned term."""


class BuiltinServer(models.Model):
    """Where `tracewheel up` is serving a base model right now."""

    model = models.CharField(max_length=500, unique=True)
    url = models.CharField(max_length=200)


class Endpoint(models.Model):
    """A deployment of one base model, or another provider's API."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="endpoints")
    # Another provider's API gets no adapters and no health checks.
    external = models.BooleanField(default=False)


class Replica(models.Model):
    """One model server of a deployment."""

    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="replicas")
    # Empty for the built-in server.
    url = models.CharField(max_length=500, blank=True)
    # The environment variable that holds its key. Only the command line sets this.
    key_variable = models.CharField(max_length=100, blank=True)
    encrypted_key = models.TextField(blank=True, db_column="sealed_key")
    # The operator set its address, which may therefore be private.
    trusted = models.BooleanField(default=False)
    # Where it sees the adapters. Empty for `served_folder`.
    adapter_folder = models.CharField(max_length=500, blank=True)
    # Why its latest health check failed. Empty while it is healthy.
    error = models.TextField(blank=True)
    checked_at = models.DateTimeField(null=True)
    # A worker claims it while reconciling it, so that no other does so meanwhile.
    claimed_until = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["endpoint", "url"], name="one_replica_a_url")
        ]

    def __str__(self) -> str:
        return self.url or "the built-in server"


class Adapter(models.Model):
    """A trained LoRA adapter, and what made it. It never changes, in the database or on disk."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="adapters")
    name = models.CharField(max_length=150, unique=True)
    parent = models.ForeignKey("self", models.RESTRICT, null=True)
    base_model = models.CharField(max_length=500)
    base_revision = models.CharField(max_length=64, blank=True)
    rubric_version = models.PositiveIntegerField()
    task_ids = models.JSONField()
    # The users whom those tasks came from, who must be known after their traces have expired.
    user_keys = models.JSONField(default=list)
    # Digests of the (task, reference) pairs that this adapter or an ancestor was shown.
    sft_example_ids = models.JSONField(db_column="taught")
    config = models.JSONField()
    seed = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(auto_now_add=True)

    @property
    def stored_as(self) -> str:
        """The name of its folder in the store. `local_folder` gives the files from there."""
        return f"{ADAPTERS}/{self.name}"

    @property
    def path(self) -> Path:
        """Its folder, where the store is the data folder."""
        return adapters_folder() / self.name

    def lineage(self) -> list["Adapter"]:
        """Return this adapter, and then its ancestors from the nearest to the first."""
        adapters = [self]
        while parent := adapters[-1].parent:
            adapters.append(parent)
        return adapters


class Placement(models.Model):
    """What the probe found when an adapter was last loaded on a replica."""

    replica = models.ForeignKey(Replica, models.CASCADE, related_name="placements")
    adapter = models.ForeignKey(Adapter, models.CASCADE, related_name="placements")
    # Whether it passed the probe. Null where it was loaded on demand, with no probe.
    fit = models.BooleanField(null=True)
    finding = models.TextField(blank=True)
    checked_at = models.DateTimeField(default=timezone.now)
    # When it was first found to be unwanted. It is unloaded once its requests have drained.
    retired_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["replica", "adapter"], name="one_placement")]

    @property
    def candidate(self) -> "Candidate | None":
        """The candidate by whose name a page shows the adapter."""
        # Not `first`, which would query again where the candidates have been prefetched.
        return next(iter(self.adapter.candidate_set.all()), None)


class CandidateQuerySet(models.QuerySet["Candidate"]):
    def listed(self) -> Self:
        """Leave out those that an admin has removed."""
        return self.filter(removed_at=None)

    def trainable_bases(self) -> Self:
        """Keep the project's own base models from which a run may start by default."""
        return self.listed().filter(
            endpoint__external=False,
            adapter=None,
            based_on=None,
            only_compared=False,
        )


class Candidate(models.Model):
    """A model, with its adapter, prompt and settings. Candidates are served and compared."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="candidates")
    name = models.CharField(max_length=100)
    endpoint = models.ForeignKey(Endpoint, models.RESTRICT)
    model = models.CharField(max_length=500)
    adapter = models.ForeignKey(Adapter, models.RESTRICT, null=True)
    # `prompt` reads these two as a `SystemPrompt`.
    system_prompt = models.TextField(blank=True)
    app_prompt = models.TextField(blank=True, null=True)
    # Fields of a chat request that overrule the caller's.
    decoding = OrderedJSONField(default=dict)
    # Sent as enable_thinking where a request does not say. Null sends nothing.
    thinking = models.BooleanField(null=True)
    # A `StoredSelection`, or null if it answers with its one sample.
    selection = models.JSONField(null=True)
    # Set where it is another candidate with a new prompt or selection.
    based_on = models.ForeignKey("self", models.RESTRICT, null=True, related_name="+")
    # A base model that was added later, and on which no run has finished. Its name may be a typo.
    only_compared = models.BooleanField(default=False)
    # The rubric versions by which its prompt or its selection was chosen.
    optimised_for = models.JSONField(default=list)
    # The prices of a million tokens.
    input_price = models.FloatField(null=True)
    output_price = models.FloatField(null=True)
    rolled_back = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)
    # Its row stays, since runs, releases and traces name it.
    removed_at = models.DateTimeField(null=True)

    objects = CandidateQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "name"], name="candidate_name_is_unique")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def prompt(self) -> SystemPrompt:
        return SystemPrompt(self.system_prompt, self.app_prompt)

    @prompt.setter
    def prompt(self, prompt: SystemPrompt) -> None:
        self.system_prompt = prompt.text
        self.app_prompt = prompt.app_prompt

    @property
    def known_as(self) -> set[str]:
        """The names that a trace of this candidate may give as its model."""
        served_name = self.adapter.name if self.adapter else self.model
        return {self.name, self.project.name, served_name}

    @property
    def stored_selection(self) -> StoredSelection | None:
        if not self.selection:
            return None
        return StoredSelection.model_validate(self.selection)

    @property
    def method(self) -> Selection | None:
        """How it picks its reply among several samples, if it does."""
        stored = self.stored_selection
        return stored.selection if stored else None

    @property
    def tainted_by(self) -> "Candidate | None":
        """The rolled-back candidate, if any, whose fault this one may share.

        That is itself, a variant whose new prompt or selection it has, or a candidate whose adapter
        is among its ancestors.
        """
        if self.rolled_back:
            return self

        variants = self.project.candidates.filter(rolled_back=True).exclude(based_on=None)
        for variant in variants:
            if self._shares_a_change_with(variant):
                return variant

        lineage = self.adapter.lineage() if self.adapter else []
        ancestors = Candidate.objects.filter(adapter__in=lineage, based_on=None)
        return ancestors.filter(rolled_back=True).first()

    def _shares_a_change_with(self, variant: "Candidate") -> bool:
        """Tell whether this has a prompt or a selection that `variant` introduced."""
        for field in ("system_prompt", "selection"):
            value = getattr(self, field)
            is_shared = value and value == getattr(variant, field)
            if is_shared and value != getattr(variant.based_on, field):
                return True
        return False


class Champion(models.Model):
    """The candidate that answers a project's requests.

    Each project has exactly one row, so that it never has no champion and never has two.
    """

    project = models.OneToOneField(Project, models.CASCADE)
    candidate = models.ForeignKey(Candidate, models.RESTRICT)
    # It answers when the champion fails.
    fallback = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    # How long the champion has for its reply, or a stream's first chunk, if there is a fallback.
    fallback_seconds = models.FloatField(default=DEFAULT_FALLBACK_SECONDS)
    # Since a rollback, an admin must approve each promotion.
    promotion_paused = models.BooleanField(default=False)


def champion_of(project: Project) -> Candidate:
    return Candidate.objects.select_related("endpoint", "adapter").get(champion__project=project)


def trainable_of(project: Project) -> Candidate:
    """Return the champion or, if that is another provider's model, the latest base model."""
    champion = champion_of(project)
    if not champion.endpoint.external:
        return champion
    return project.candidates.trainable_bases().latest("pk")


def candidate_named(project: Project, name: str) -> Candidate:
    """Return the project's candidate of that name, or raise `Http404`."""
    return get_object_or_404(project.candidates.listed(), name=storable_text(name))


def endpoints_in_use(project: Project) -> "models.QuerySet[Endpoint]":
    """Return the project's deployments that have a listed candidate, the oldest first."""
    in_use = project.candidates.listed().values("endpoint")
    return project.endpoints.filter(pk__in=in_use).order_by("pk")
