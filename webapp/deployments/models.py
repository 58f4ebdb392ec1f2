from pathlib import Path

from django.conf import settings
from django.db import models
from django.shortcuts import get_object_or_404
from django.utils import timezone

from learning.sampling.best_of_n import Selection
from learning.types.json_values import storable_text
from webapp.projects.models import Project
from webapp.traces.fields import OrderedJSONField


class BuiltinServer(models.Model):
    """Where `tracewheel up` is serving a base model right now."""

    model = models.CharField(max_length=500, unique=True)
    url = models.CharField(max_length=200)


class Endpoint(models.Model):
    """A deployment of one base model, or another provider's API."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="endpoints")
    # Another provider's: it gets no adapters and no health checks.
    external = models.BooleanField(default=False)


class Replica(models.Model):
    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="replicas")
    # Empty for the built-in server.
    url = models.CharField(max_length=500, blank=True)
    # The environment variable that holds its key. Only the command line sets this.
    key_variable = models.CharField(max_length=100, blank=True)
    encrypted_key = models.TextField(blank=True, db_column="sealed_key")
    # The operator set its address, which may therefore be private.
    trusted = models.BooleanField(default=False)
    # Where it sees the data folder's adapters. Empty for the same path.
    adapter_folder = models.CharField(max_length=500, blank=True)
    # Of the latest health check. Empty while it is healthy.
    error = models.TextField(blank=True)
    checked_at = models.DateTimeField(null=True)
    # One worker at a time reconciles it.
    claimed_until = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["endpoint", "url"], name="one_replica_a_url")
        ]

    def __str__(self) -> str:
        return self.url or "the built-in server"


class Adapter(models.Model):
    """Immutable, in the database and on disk."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="adapters")
    name = models.CharField(max_length=150, unique=True)
    parent = models.ForeignKey("self", models.RESTRICT, null=True)
    base_model = models.CharField(max_length=500)
    base_revision = models.CharField(max_length=64, blank=True)
    rubric_version = models.PositiveIntegerField()
    task_ids = models.JSONField()
    # Whose tasks those were, which must be known after their traces have expired.
    user_keys = models.JSONField(default=list)
    # Digests of the (task, reference) pairs that this adapter or an ancestor was shown.
    sft_example_ids = models.JSONField(db_column="taught")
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


class Placement(models.Model):
    """What the probe found when an adapter was last loaded on a replica."""

    replica = models.ForeignKey(Replica, models.CASCADE, related_name="placements")
    adapter = models.ForeignKey(Adapter, models.CASCADE, related_name="placements")
    # Empty where it was loaded on demand, with no probe.
    fit = models.BooleanField(null=True)
    finding = models.TextField(blank=True)
    checked_at = models.DateTimeField(default=timezone.now)
    retired_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["replica", "adapter"], name="one_placement")]


class Candidate(models.Model):
    """What is served and compared."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="candidates")
    name = models.CharField(max_length=100)
    endpoint = models.ForeignKey(Endpoint, models.RESTRICT)
    model = models.CharField(max_length=500)
    adapter = models.ForeignKey(Adapter, models.RESTRICT, null=True)
    system_prompt = models.TextField(blank=True)
    decoding = OrderedJSONField(default=dict)
    # Sent as enable_thinking where a request does not say. Null sends nothing.
    thinking = models.BooleanField(null=True)
    # Of a `Selection`, with the rubric version and the moment whose labels it goes by.
    selection = models.JSONField(null=True)
    # Set where it is another candidate with a new prompt or selection.
    based_on = models.ForeignKey("self", models.RESTRICT, null=True, related_name="+")
    # A base model that was added as a challenger, and that no run has named.
    only_compared = models.BooleanField(default=False)
    # The rubric versions by which its prompt or its selection was chosen.
    optimised_for = models.JSONField(default=list)
    # For a million tokens.
    input_price = models.FloatField(null=True)
    output_price = models.FloatField(null=True)
    rolled_back = models.BooleanField(default=False)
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

    @property
    def method(self) -> Selection | None:
        return Selection(**self.selection["asked"]) if self.selection else None

    @property
    def tainted_by(self) -> "Candidate | None":
        """Itself, or what was rolled back with its prompt, its selection or an ancestor adapter."""
        if self.rolled_back:
            return self
        for variant in self.project.candidates.filter(rolled_back=True).exclude(based_on=None):
            for part in ("system_prompt", "selection"):
                own = getattr(self, part)
                if own and own == getattr(variant, part) != getattr(variant.based_on, part):
                    return variant
        lineage = self.adapter.lineage() if self.adapter else []
        return Candidate.objects.filter(
            adapter__in=lineage, rolled_back=True, based_on=None
        ).first()


class Champion(models.Model):
    """One row for each project, so that there is never none and never two."""

    project = models.OneToOneField(Project, models.CASCADE)
    candidate = models.ForeignKey(Candidate, models.RESTRICT)
    # Answers when the champion fails.
    fallback = models.ForeignKey(Candidate, models.RESTRICT, null=True, related_name="+")
    # Since a rollback, an admin must approve each promotion.
    promotion_paused = models.BooleanField(default=False)


def champion_of(project: Project) -> Candidate:
    return Candidate.objects.select_related("endpoint", "adapter").get(champion__project=project)


def trainable_of(project: Project) -> Candidate:
    """The champion or, if that is another provider's model, the project's latest base model."""
    if not (champion := champion_of(project)).endpoint.external:
        return champion
    bases = project.candidates.filter(endpoint__external=False, adapter=None, based_on=None)
    return bases.filter(only_compared=False).latest("pk")


def candidate_named(project: Project, name: str) -> Candidate:
    return get_object_or_404(project.candidates, name=storable_text(name))
