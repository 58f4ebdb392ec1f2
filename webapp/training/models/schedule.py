"""A project's schedule of runs, and the times at which it started none."""

from django.db import models

from webapp.projects.models import Project
from webapp.training.requests import Timetable


class Schedule(models.Model):
    """A project's timetable, and when it is next due."""

    project = models.OneToOneField(Project, models.CASCADE)
    stored_timetable = models.JSONField(default=dict)
    next_at = models.DateTimeField(null=True)

    @property
    def timetable(self) -> Timetable:
        return Timetable.model_validate(self.stored_timetable)


class Skip(models.Model):
    """A time at which the schedule was due, and no run started."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="skips")
    cause = models.CharField(max_length=20)
    reason = models.TextField()
    after_run = models.PositiveIntegerField()
    at = models.DateTimeField(auto_now=True)

    class Meta:
        ordering = ["-at"]


def schedule_of(project: Project) -> Schedule:
    """Return the project's schedule, or an unsaved one that starts no runs."""
    schedule = Schedule.objects.filter(project=project).first()
    return schedule or Schedule(project=project)
