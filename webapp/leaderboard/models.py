from django.db import models

from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion


class Leaderboard(Job):
    """Candidates side by side on the same held-out tasks. It promotes nothing."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="leaderboards")
    rubric_version = models.ForeignKey(RubricVersion, models.CASCADE)
    # Its `BoardRequest`.
    asked = models.JSONField()
    # One for each candidate that is done.
    rows = models.JSONField(default=list)

    class Meta:
        db_table = "releases_board"

    def run(self) -> None:
        from webapp.leaderboard.measuring import fill

        fill(self)
