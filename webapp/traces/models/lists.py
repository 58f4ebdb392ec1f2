"""Saved lists of traces."""

from django.db import models

from webapp.projects.models import Project


class SavedList(models.Model):
    """A fixed set of traces that a filter can name, such as those that a run left out."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="saved_lists", db_index=False)
    name = models.CharField(max_length=100)
    description = models.TextField()
    # Says what is missing where there were too many traces to list. Empty if none is.
    shortfall = models.TextField(blank=True)
    # Primary keys, in ascending order. Some of these traces may have been deleted since.
    traces = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_list_a_name")]
