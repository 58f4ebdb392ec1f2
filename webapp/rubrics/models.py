from typing import Any

from django.db import models

from learning.rewards.terms import Rubric
from webapp.projects.jobs import Job
from webapp.projects.models import Project


class RubricVersion(models.Model):
    """Immutable: an edit is a new version."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="rubric_versions")
    number = models.PositiveIntegerField()
    terms = models.JSONField()
    author = models.CharField(max_length=160)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["-number"]
        constraints = [
            models.UniqueConstraint(fields=["project", "number"], name="rubric_number_is_unique")
        ]

    @property
    def rubric(self) -> Rubric:
        return Rubric(terms=self.terms)


class Inspection(Job):
    """Work on a rubric that may not have been saved."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="%(class)ss")
    terms = models.JSONField()
    author = models.CharField(max_length=160)
    findings = models.JSONField(default=dict)

    class Meta:
        abstract = True


class Probe(Inspection):
    """It has a finding for each cheat, on "labelled" and on "unlabelled" tasks."""

    task_name = "webapp.rubrics.tasks.probe_rubric"

    @property
    def by_cheat(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        kinds = (self.findings.get(name, []) for name in ("labelled", "unlabelled"))
        return list(zip(*kinds, strict=True))

    @property
    def holes(self) -> list[str]:
        return [pair[0]["cheat"] for pair in self.by_cheat if any(it["hole"] for it in pair)]

    @property
    def scored(self) -> bool:
        return any(found["tasks"] for pair in self.by_cheat for found in pair)


def current_rubric(project: Project) -> RubricVersion:
    return project.rubric_versions.latest("number")
