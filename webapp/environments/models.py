"""The stored settings of a project's environment and its tools."""

from django.db import models

from learning.environments.settings import EpisodeSettings
from webapp.projects.models import Project


class Setup(models.Model):
    """A project's `EpisodeSettings`. With no row, it has the defaults."""

    project = models.OneToOneField(Project, models.CASCADE)
    stored_settings = models.JSONField(default=dict)
    # True for a project from before there was training on the next action.
    episodes_by_default = models.BooleanField(default=False)


class Tool(models.Model):
    """What an admin has said about a tool. With no row, it is replayed and taken to write."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="tools", db_index=False)
    name = models.CharField(max_length=200)
    mode = models.CharField(max_length=20, default="replay")
    read_only = models.BooleanField(default=False)
    safe = models.BooleanField(default=False)
    url = models.CharField(max_length=500, blank=True)
    protocol = models.CharField(max_length=10, default="http")
    encrypted_key = models.TextField(blank=True, db_column="sealed_key")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_tool_a_name")]


def episode_settings_of(project: Project) -> EpisodeSettings:
    """Return the settings of the project's episodes."""
    stored = Setup.objects.filter(project=project).values_list("stored_settings", flat=True)
    return EpisodeSettings.model_validate(stored.first() or {})


def trains_on_episodes(project: Project) -> bool:
    """Say whether conversations with tools are episodes, and not tasks for the next action."""
    settings = episode_settings_of(project)
    if settings.train_on != "auto":
        return settings.train_on == "episodes"

    has_changed_settings = settings != EpisodeSettings(enabled=settings.enabled)
    episodes_by_default = Setup.objects.filter(project=project, episodes_by_default=True).exists()
    return episodes_by_default or has_changed_settings or project.tools.exists()


def read_only_tools(project: Project) -> set[str]:
    """Return the names of the tools that an admin has marked read-only."""
    tools = project.tools.filter(read_only=True)
    return set(tools.values_list("name", flat=True))
