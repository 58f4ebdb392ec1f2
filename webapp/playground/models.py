"""The playground's jobs: one episode, and a check of the environment's fidelity."""

from django.db import models

from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.playground.findings import EpisodeFindings, FidelityFindings
from webapp.projects.models import Project


class PlaygroundEpisode(Job):
    """One episode in the playground."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="playground_episodes")
    # Empty to replay what production did.
    candidate = models.ForeignKey(Candidate, models.CASCADE, null=True, related_name="+")
    trace_id = models.CharField(max_length=200)
    turn = models.PositiveIntegerField()
    findings = models.JSONField(default=dict)

    class Meta:
        db_table = "environments_playthrough"

    @property
    def report(self) -> EpisodeFindings | None:
        """Return the findings as a record, or None while there are none."""
        return EpisodeFindings.model_validate(self.findings) if self.findings else None

    def run(self) -> None:
        from webapp.playground.episodes import run_episode

        run_episode(self)


class FidelityCheck(Job):
    """How well the environment answers held-out conversations. A project keeps its latest."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="fidelity_checks")
    simulate = models.BooleanField()
    findings = models.JSONField(default=dict)

    class Meta:
        db_table = "environments_survey"

    @property
    def report(self) -> FidelityFindings | None:
        """Return the findings as a record, or None while there are none."""
        return FidelityFindings.model_validate(self.findings) if self.findings else None

    def run(self) -> None:
        from webapp.playground.fidelity import run_fidelity_check

        run_fidelity_check(self)
