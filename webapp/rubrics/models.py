"""A rubric's versions and inspections, confirmed hacks, and the judge's setting and cache."""

from typing import ClassVar

from django.core.validators import MinValueValidator
from django.db import models

from learning.rewards.terms import Rubric
from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
from webapp.projects.models import Project
from webapp.rubrics.findings import ProbeFindings, SuiteFindings, TrialFindings
from webapp.rubrics.records import RolloutSample, TermMetrics

ROLLOUT_GROUPS_KEPT = 20
AGENT_AUTHOR = "an agent with "
"""How the author of a trial begins if it came through MCP. No user's name has a space."""
_SUITE_CHECKS_SEARCHED = 50


class RubricVersion(models.Model):
    """One version of a project's rubric. It never changes: an edit makes a new version."""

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

    def __str__(self) -> str:
        return f"version {self.number}"

    @property
    def rubric(self) -> Rubric:
        return Rubric(terms=self.terms)


class Inspection(Job):
    """A job that examines a rubric, which may be an unsaved draft.

    `findings` is empty until the job is done. Each subclass reads it as its typed `result`.
    """

    kind: ClassVar[str]
    """The name of the kind in URLs and templates."""
    heading: ClassVar[str]

    project = models.ForeignKey(Project, models.CASCADE, related_name="%(class)ss")
    terms = models.JSONField()
    author = models.CharField(max_length=160)
    findings = models.JSONField(default=dict)

    class Meta:
        abstract = True

    @property
    def rubric(self) -> Rubric:
        return Rubric(terms=self.terms)


class Trial(Inspection):
    """Tries a rubric on reviewers' labels and on recent rollouts."""

    queue = JobQueue.JUDGING
    kind = "trial"
    heading = "Trial of this draft"

    @property
    def is_by_agent(self) -> bool:
        """Say whether a coding agent asked for it, so that it may spend little and keep nothing."""
        return self.author.startswith(AGENT_AUTHOR)

    @property
    def result(self) -> TrialFindings | None:
        if not self.findings:
            return None
        return TrialFindings.model_validate(self.findings)

    def run(self) -> None:
        from webapp.rubrics.trials.run import run_trial

        run_trial(self)


class Probe(Inspection):
    """Scores cheap cheats with a rubric, to show which of them it would reward."""

    queue = JobQueue.JUDGING
    kind = "probe"
    heading = "Probe of this draft"

    @property
    def result(self) -> ProbeFindings | None:
        if not self.findings:
            return None
        return ProbeFindings.model_validate(self.findings)

    @property
    def holes(self) -> list[str]:
        """Return the names of the cheats that training could drift to."""
        result = self.result
        return result.holes if result else []

    def run(self) -> None:
        from webapp.rubrics.cheat_probe import run_probe

        run_probe(self)


class SuiteCheck(Inspection):
    """Checks that a rubric ranks each confirmed hack below its honest reply."""

    queue = JobQueue.JUDGING
    kind = "suite"
    heading = "Confirmed hacks"

    @property
    def result(self) -> SuiteFindings | None:
        if not self.findings:
            return None
        return SuiteFindings.model_validate(self.findings)

    @property
    def passed(self) -> bool:
        """Say whether the check is done, and every hack was stopped."""
        result = self.result
        return result is not None and result.passed

    @property
    def gave_no_answer(self) -> bool:
        """Say whether the check ended without findings, having failed or been cancelled."""
        return not self.active and not self.findings

    def run(self) -> None:
        from webapp.rubrics.hack_suite import run_suite_check

        run_suite_check(self)


class ConfirmedHack(models.Model):
    """A reply that fooled a rubric, and an honest one that every later rubric must prefer."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="hacks")
    run = models.PositiveIntegerField()
    # The reply's place among that run's suspects.
    position = models.PositiveSmallIntegerField()
    trace_id = models.CharField(max_length=200)
    messages = models.JSONField()
    reference = models.TextField(null=True)
    reply = models.TextField()
    honest = models.TextField()
    # For an episode: the actions of the hack and of the honest side, and what the labels ask for.
    episode = models.JSONField(null=True)
    author = models.CharField(max_length=160)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["project", "run", "position"], name="one_confirmation")
        ]


class RolloutGroup(models.Model):
    """One of the latest groups from training, on which a draft can be tried."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="rollout_groups")
    trace_id = models.CharField(max_length=200, blank=True)
    messages = models.JSONField()
    reference = models.TextField(null=True)
    replies = models.JSONField()

    class Meta:
        ordering = ["-pk"]

    @property
    def sample(self) -> RolloutSample:
        return RolloutSample(
            trace_id=self.trace_id,
            messages=self.messages,
            reference=self.reference,
            replies=self.replies,
        )


class TermCalibration(models.Model):
    """A term's latest measurement against reviewers. The key is a digest of term and judge."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="calibrations")
    key = models.CharField(max_length=32)
    figures = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_calibration")]

    @property
    def metrics(self) -> TermMetrics:
        return TermMetrics.model_validate(self.figures)


class JudgeSetting(models.Model):
    """A project's own judge, if it has a URL, and the limits on whichever judge it uses."""

    project = models.OneToOneField(Project, models.CASCADE)
    url = models.CharField(max_length=500, blank=True)
    model = models.CharField(max_length=200, blank=True)
    # The API key is encrypted with a key that is derived from SECRET_KEY.
    encrypted_key = models.TextField(blank=True, db_column="sealed_key")
    daily_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    # The price of a million tokens, in any currency.
    price = models.FloatField(null=True, blank=True, validators=[MinValueValidator(0)])
    concurrency = models.PositiveSmallIntegerField(default=8)
    max_characters = models.PositiveIntegerField(default=60_000)
    separate_calls = models.BooleanField(default=False, db_default=False)


class JudgeReply(models.Model):
    """A cached reply of the judge. The key is a digest of the whole request."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="judge_replies")
    key = models.CharField(max_length=32)
    text = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_judge_reply")]


class JudgeUsage(models.Model):
    """What a project asked of its judge on one day, in UTC."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="judge_usage")
    day = models.DateField()
    calls = models.PositiveBigIntegerField(default=0)
    prompt_tokens = models.PositiveBigIntegerField(default=0)
    completion_tokens = models.PositiveBigIntegerField(default=0)
    # The prompt tokens that the provider read from its prefix cache.
    cached_tokens = models.PositiveBigIntegerField(default=0, db_default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "day"], name="one_usage_a_day")]


def current_rubric(project: Project) -> RubricVersion:
    """Return the version in use, which is the latest."""
    return project.rubric_versions.latest("number")


def suite_check_of(version: RubricVersion) -> SuiteCheck | None:
    """Return the latest check of the version's terms, if the project has confirmed hacks."""
    project = version.project
    if not project.hacks.exists():
        return None

    for check in project.suitechecks.order_by("-pk")[:_SUITE_CHECKS_SEARCHED]:
        if check.terms == version.terms:
            return check
    return None
