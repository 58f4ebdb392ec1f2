"""The leaderboard's job, which also holds its results."""

from django.db import models

from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
from webapp.leaderboard.records import LeaderboardRequest, LeaderboardRow
from webapp.projects.models import Project
from webapp.rubrics.models import RubricVersion


class Leaderboard(Job):
    """Candidates side by side on the same held-out tasks. It promotes nothing."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="leaderboards")
    rubric_version = models.ForeignKey(RubricVersion, models.CASCADE)
    # `request` and `results` read these two as records.
    asked = models.JSONField()
    rows = models.JSONField(default=list)

    class Meta:
        db_table = "releases_board"

    @property
    def request(self) -> LeaderboardRequest:
        return LeaderboardRequest.model_validate(self.asked)

    @property
    def results(self) -> list[LeaderboardRow]:
        """A row for each candidate that has been measured so far."""
        return [LeaderboardRow.model_validate(row) for row in self.rows]

    def run(self) -> None:
        from webapp.leaderboard.measuring import measure_candidates

        measure_candidates(self)
