from typing import Any

from django.core.validators import MinValueValidator
from django.db import models

from learning.rewards.terms import Rubric
from webapp.core.jobs import Job
from webapp.core.queues import JobQueue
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

    def __str__(self) -> str:
        return f"version {self.number}"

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


class Trial(Inspection):
    queue = JobQueue.JUDGING
    kind = "trial"

    def run(self) -> None:
        from webapp.rubrics.trials import run_trial

        run_trial(self)


class Probe(Inspection):
    """It has a finding for each cheat, on "labelled" and on "unlabelled" tasks."""

    queue = JobQueue.JUDGING
    kind = "probe"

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

    def run(self) -> None:
        from webapp.rubrics.cheat_probe import run_probe

        run_probe(self)


class SuiteCheck(Inspection):
    queue = JobQueue.JUDGING
    kind = "suite"

    @property
    def passed(self) -> bool:
        return bool(self.findings) and self.findings["stopped"] == len(self.findings["cases"])

    @property
    def gave_no_answer(self) -> bool:
        return not (self.active or self.findings)

    def run(self) -> None:
        from webapp.rubrics.hack_suite import run_suite_check

        run_suite_check(self)


class ConfirmedHack(models.Model):
    """A reply that fooled a rubric, and an honest one that every later rubric must prefer."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="hacks")
    run = models.PositiveIntegerField()
    # Among that run's suspects.
    position = models.PositiveSmallIntegerField()
    trace_id = models.CharField(max_length=200)
    messages = models.JSONField()
    reference = models.TextField(null=True)
    reply = models.TextField()
    honest = models.TextField()
    # Of an agent: what the hack and production did, and the calls that the labels ask for.
    episode = models.JSONField(null=True)
    author = models.CharField(max_length=160)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["project", "run", "position"], name="one_confirmation")
        ]


class RolloutGroup(models.Model):
    """One of the latest from training, on which a draft can be tried."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="rollout_groups")
    trace_id = models.CharField(max_length=200, blank=True)
    messages = models.JSONField()
    reference = models.TextField(null=True)
    replies = models.JSONField()

    class Meta:
        ordering = ["-pk"]


class TermCalibration(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="calibrations")
    key = models.CharField(max_length=32)
    figures = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_calibration")]


class JudgeSetting(models.Model):
    project = models.OneToOneField(Project, models.CASCADE)
    url = models.CharField(max_length=500, blank=True)
    model = models.CharField(max_length=200, blank=True)
    # Encrypted with a key that follows from SECRET_KEY.
    encrypted_key = models.TextField(blank=True, db_column="sealed_key")
    daily_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    # Of a million tokens, in any currency.
    price = models.FloatField(null=True, blank=True, validators=[MinValueValidator(0)])
    concurrency = models.PositiveSmallIntegerField(default=8)
    max_characters = models.PositiveIntegerField(default=60_000)


class JudgeReply(models.Model):
    """The cache, by a hash of the whole request."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="judge_replies")
    key = models.CharField(max_length=32)
    text = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "key"], name="one_judge_reply")]


class JudgeUsage(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="judge_usage")
    day = models.DateField()
    calls = models.PositiveBigIntegerField(default=0)
    prompt_tokens = models.PositiveBigIntegerField(default=0)
    completion_tokens = models.PositiveBigIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "day"], name="one_usage_a_day")]


def current_rubric(project: Project) -> RubricVersion:
    return project.rubric_versions.latest("number")


def suite_check_of(version: RubricVersion) -> SuiteCheck | None:
    if not version.project.hacks.exists():
        return None
    checks = version.project.suitechecks.order_by("-pk")[:50]
    return next((check for check in checks if check.terms == version.terms), None)
