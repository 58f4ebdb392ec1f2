from django.db import models

from learning.conversation import Conversation, text_of
from webapp.projects.models import Project


class Split(models.TextChoices):
    TRAIN = "train"
    VALIDATION = "validation"
    HELD_OUT = "held-out", "Held-out"


class Trace(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="traces")
    external_id = models.CharField(max_length=200)
    messages = models.JSONField()
    tools = models.JSONField(default=list)
    model = models.CharField(max_length=200, blank=True)
    session_id = models.CharField(max_length=200, blank=True)
    user_id = models.CharField(max_length=200, blank=True)
    group = models.CharField(max_length=200, blank=True)
    timestamp = models.DateTimeField()
    tags = models.JSONField(default=list)
    metadata = models.JSONField(default=dict)
    warnings = models.JSONField(default=list)
    split = models.CharField(max_length=20, choices=Split)
    # Until its first use, a trace's split follows its opening and group, which may still come.
    split_fixed = models.BooleanField(default=False)
    policy_version = models.CharField(max_length=12)
    # Of the whole conversation and its user, so that a call that continues it can find it.
    fingerprint = models.CharField(max_length=32)
    search_text = models.TextField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "external_id"], name="trace_id_is_unique")
        ]
        indexes = [
            models.Index(fields=["project", "id"]),
            models.Index(fields=["project", "fingerprint"]),
            models.Index(fields=["project"], condition=models.Q(split_fixed=False), name="unused"),
        ]

    @property
    def conversation(self) -> Conversation:
        return Conversation(self.messages, self.tools)

    @property
    def first_question(self) -> str:
        return next((text_of(m) for m in self.messages if m["role"] == "user"), "")

    @property
    def last_reply(self) -> str:
        return text_of(self.messages[self.conversation.turns[-1]])


class Arm(models.TextChoices):
    CHAMPION = "champion"
    CHALLENGER = "challenger"


class Call(models.Model):
    """How the gateway served one turn."""

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="calls")
    turn = models.PositiveIntegerField()
    reply_id = models.CharField(max_length=60, unique=True)
    candidate = models.CharField(max_length=100)
    latency_ms = models.PositiveIntegerField()
    usage = models.JSONField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    # The number of the release whose live test this call was part of.
    experiment = models.PositiveIntegerField(null=True, db_index=True)
    arm = models.CharField(max_length=20, choices=Arm, blank=True)
    unit = models.CharField(max_length=32, blank=True)
    # Whose feedback decides that test.
    evidence_source = models.CharField(max_length=20, blank=True)
    fell_back = models.BooleanField(default=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "turn"], name="one_call_a_turn")]


class Source(models.TextChoices):
    """From most to least trusted: where sources disagree on a turn, the earlier one holds."""

    REVIEWER = "reviewer"
    SIMULATED = "simulated"
    USER = "user"
    JUDGE = "judge"


class Verdict(models.TextChoices):
    GOOD = "good"
    BAD = "bad"


class Label(models.Model):
    """Never edited: a later label overrules it, and the history stays."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="labels")
    external_id = models.CharField(max_length=200)
    # The id that the sender named. `trace` stays empty until that trace arrives.
    target = models.CharField(max_length=200)
    trace = models.ForeignKey(Trace, models.CASCADE, null=True, related_name="labels")
    # The position of an assistant message. Empty for a verdict on the whole conversation.
    turn = models.PositiveIntegerField(null=True)
    verdict = models.CharField(max_length=10, choices=Verdict)
    note = models.TextField(blank=True)
    correction = models.TextField(blank=True)
    source = models.CharField(max_length=20, choices=Source)
    # A live test's feedback, which never trains.
    evidence = models.BooleanField(default=False)
    author = models.CharField(max_length=160, blank=True)
    policy_version = models.CharField(max_length=12, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["project", "external_id"], name="label_id_is_unique")
        ]
        indexes = [
            models.Index(
                fields=["project", "target"], condition=models.Q(trace=None), name="early_labels"
            )
        ]
