from django.db import models

from learning.rewards.terms import Rubric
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


def current_rubric(project: Project) -> RubricVersion:
    return project.rubric_versions.latest("number")
