"""Traces, and what is known and said about them."""

from django.db import models
from django.utils import timezone

from learning.types import Conversation, RequestSettings
from webapp.projects.models import Project
from webapp.traces.fields import OrderedJSONField
from webapp.traces.models.message_column import MessagesField
from webapp.traces.stored_settings import StoredSettings

_IN_A_TEST = models.Q(experiment__isnull=False)


class Split(models.TextChoices):
    TRAIN = "train"
    VALIDATION = "validation"
    HELD_OUT = "held-out", "Held-out"


class Trace(models.Model):
    """One conversation.

    Write it only through `drafts` and `appending`, which keep its other rows in step.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="traces", db_index=False)
    # The id that the sender gave it, and that the API uses.
    external_id = models.CharField(max_length=200)
    timestamp = models.DateTimeField()
    changed_at = models.DateTimeField(default=timezone.now)
    model = models.CharField(max_length=200, blank=True)
    session_id = models.CharField(max_length=200, blank=True)
    user_id = models.CharField(max_length=200, blank=True)
    # Traces with the same group always share a split.
    group = models.CharField(max_length=200, blank=True)
    split = models.CharField(max_length=20, choices=Split)
    # Until its first use, a trace's split follows its opening and group, which may still come.
    split_fixed = models.BooleanField(default=False)
    # A hash of its system prompt and tools.
    prompt_version = models.CharField(max_length=12, db_column="policy_version")
    # Messages are missing, so it is never trained on.
    incomplete = models.BooleanField(default=False)
    # The beginnings of the first question and the last reply, so that a list loads no messages.
    first_question = models.TextField(blank=True)
    last_reply = models.TextField(blank=True)
    tags = models.JSONField(default=list)
    warnings = models.JSONField(default=list)
    metadata = models.JSONField(default=dict)
    tools = OrderedJSONField(default=list)
    messages = MessagesField(db_column="first_messages")
    # Its own settings and its calls', as `StoredSettings` packs them. Null if no request had any.
    request_settings = OrderedJSONField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "external_id"], name="trace_id_is_unique")
        ]
        indexes = [
            models.Index(fields=["project", "id", "timestamp"], name="traces_in_order"),
            models.Index(fields=["project", "changed_at", "id"], name="traces_by_change"),
            models.Index(fields=["project", "model", "timestamp"], name="traces_by_model"),
            models.Index(fields=["project"], condition=models.Q(split_fixed=False), name="unused"),
        ]

    @property
    def conversation(self) -> Conversation:
        return Conversation(self.messages, self.tools)

    def settings_by_turn(self) -> dict[int, RequestSettings]:
        """Return the request settings of each assistant turn that has any.

        They are those of the turn's own call, or else the trace's. A turn with neither a call nor
        the trace's settings takes those of the first call that held it as history. Equal settings
        are the same object. With `calls` prefetched, this makes no query.
        """
        if self.request_settings is None:
            return {}
        call_turns = sorted(call.turn for call in self.calls.all())
        stored = StoredSettings.unpack(self.request_settings)
        return stored.by_turn(self.conversation.turns, call_turns)

    def replies_by_settings(self) -> list[tuple[RequestSettings, list[int]]]:
        """Return each distinct set of request settings with its replies, numbered from 1."""
        by_turn = self.settings_by_turn()
        groups: dict[int, tuple[RequestSettings, list[int]]] = {}
        for number, turn in enumerate(self.conversation.turns, start=1):
            settings = by_turn.get(turn)
            if settings:
                _, numbers = groups.setdefault(id(settings), (settings, []))
                numbers.append(number)
        return list(groups.values())


class AppendedMessage(models.Model):
    """A message that was added since its trace was last saved whole. `Trace.messages` has it."""

    pk = models.CompositePrimaryKey("trace_id", "position")
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="+", db_index=False)
    position = models.PositiveIntegerField()
    message = models.JSONField()


class Arm(models.TextChoices):
    """The side of a live test that served a call."""

    CHAMPION = "champion"
    CHALLENGER = "challenger"


class Call(models.Model):
    """The model call that wrote one turn. `CallRecord` explains the fields.

    Its request settings are in its trace's row, which holds a repeated schema only once.
    """

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="calls", db_index=False)
    turn = models.PositiveIntegerField()
    reply_id = models.CharField(max_length=200, blank=True)
    model = models.CharField(max_length=200, blank=True)
    # Set where the gateway served the call.
    candidate = models.CharField(max_length=100, blank=True)
    adapter = models.CharField(max_length=200, blank=True, db_default="")
    error = models.TextField(blank=True, db_default="")
    latency_ms = models.PositiveIntegerField(null=True)
    usage = models.JSONField(default=dict)
    timestamp = models.DateTimeField(null=True)
    created_at = models.DateTimeField(default=timezone.now)

    key = models.CharField(max_length=200, blank=True)
    aliases = models.JSONField(default=list)
    thread = models.CharField(max_length=200, blank=True)
    span = models.CharField(max_length=200, blank=True)
    parent_span = models.CharField(max_length=200, blank=True)
    follows = models.CharField(max_length=200, blank=True)
    names_trace = models.BooleanField(default=False)
    tags = models.JSONField(null=True)
    # A null under "response_format" stands for the one in the call's request settings.
    metadata = models.JSONField(null=True)
    own_user_id = models.CharField(max_length=200, null=True)
    own_session_id = models.CharField(max_length=200, null=True)
    start = models.PositiveIntegerField(default=0)
    incomplete = models.BooleanField(default=False)

    # The number of the release whose live test this call was part of.
    experiment = models.PositiveIntegerField(null=True)
    # Whether the call came after that release's promotion.
    holdback = models.BooleanField(db_default=False)
    arm = models.CharField(max_length=20, choices=Arm, blank=True)
    # A hash of what the test randomises by, such as the user.
    unit = models.CharField(max_length=32, blank=True)
    # Whose feedback decides that test.
    evidence_source = models.CharField(max_length=20, blank=True)
    # The candidate that was asked first failed, through no fault of the request.
    fell_back = models.BooleanField(default=False)
    # These let the test's guardrails do without reading messages.
    reply_length = models.PositiveIntegerField(null=True)
    tools_called = models.JSONField(null=True)

    class Meta:
        ordering = ["turn"]
        constraints = [models.UniqueConstraint(fields=["trace", "turn"], name="one_call_a_turn")]
        indexes = [
            models.Index(fields=["experiment", "id"], condition=_IN_A_TEST, name="calls_in_test"),
            models.Index(fields=["unit"], condition=_IN_A_TEST, name="calls_by_unit"),
        ]


class Lookup(models.Model):
    """A hash by which a later record can find this trace. See `traces.lookup_strings`."""

    key = models.BigIntegerField()
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="lookups")

    class Meta:
        indexes = [models.Index(fields=["key", "trace"], name="lookups_by_key")]


class Stretch(models.Model):
    """The earliest and latest timestamps among the traces in one stretch of primary keys.

    A stretch may have several rows, since writers that work at once each widen another.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="stretches", db_index=False)
    number = models.PositiveBigIntegerField()
    earliest = models.DateTimeField()
    latest = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["project", "number"], name="stretches_in_order")]


class Score(models.Model):
    """A named number for a trace, which filters can select by."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="scores", db_index=False)
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="scores", db_index=False)
    name = models.CharField(max_length=200)
    value = models.FloatField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "name"], name="one_score_a_name")]
        indexes = [
            models.Index(fields=["project", "name", "trace", "value"], name="scores_by_name")
        ]


class Source(models.TextChoices):
    """Who made a label, from most to least trusted. Where two disagree, the more trusted holds."""

    REVIEWER = "reviewer"
    SIMULATED = "simulated"
    USER = "user"
    JUDGE = "judge"


class Verdict(models.TextChoices):
    GOOD = "good"
    BAD = "bad"


class _NotWithdrawn(models.Manager["Label"]):
    def get_queryset(self) -> "models.QuerySet[Label]":
        return super().get_queryset().filter(withdrawn=False)


class Label(models.Model):
    """A verdict on one turn or on a whole conversation.

    A label is never edited. It is overruled by a later one or withdrawn, and the history stays.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="labels")
    external_id = models.CharField(max_length=200)
    # The id that the sender named. `trace` stays empty until that trace arrives.
    target = models.CharField(max_length=200)
    trace = models.ForeignKey(Trace, models.CASCADE, null=True, related_name="labels")
    # The position of an assistant message. Empty for a verdict on the whole conversation.
    turn = models.PositiveIntegerField(null=True)
    # The last turn that a verdict on the whole covers. It says nothing of later turns.
    last_turn = models.PositiveIntegerField(null=True)
    verdict = models.CharField(max_length=10, choices=Verdict)
    note = models.TextField(blank=True)
    reason = models.CharField(max_length=60, blank=True)
    correction = models.TextField(blank=True)
    corrected_call = OrderedJSONField(null=True)
    source = models.CharField(max_length=20, choices=Source)
    # A live test's feedback, which never trains.
    evidence = models.BooleanField(default=False)
    # Its sender says that the reply was chosen by chance.
    at_random = models.BooleanField(default=False)
    author = models.CharField(max_length=160, blank=True)
    prompt_version = models.CharField(max_length=12, blank=True, db_column="policy_version")
    created_at = models.DateTimeField(default=timezone.now)
    withdrawn = models.BooleanField(default=False)

    objects = _NotWithdrawn()
    # This includes the withdrawn labels.
    history = models.Manager["Label"]()

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(fields=["project", "external_id"], name="label_id_is_unique")
        ]
        indexes = [
            models.Index(
                fields=["project", "target"], condition=models.Q(trace=None), name="early_labels"
            ),
            models.Index(
                fields=["project", "verdict", "trace", "withdrawn"], name="labels_by_verdict"
            ),
            models.Index(
                fields=["project", "trace", "source", "withdrawn"], name="labels_by_trace"
            ),
            models.Index(
                fields=["project", "source", "trace", "withdrawn"], name="labels_by_source"
            ),
        ]


class PolicyChoice(models.TextChoices):
    """What to do with labels that were made under an older prompt."""

    KEEP = "keep"
    REDO = "redo"
    RETIRE = "retire"


class PolicyDecision(models.Model):
    """What was decided about one prompt's labels, after traffic moved to another prompt."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="policy_decisions")
    # Each is a `Conversation.prompt_family`.
    old = models.CharField(max_length=12)
    new = models.CharField(max_length=12)
    choice = models.CharField(max_length=10, choices=PolicyChoice)
    # The new system messages, under which redone tasks are trained.
    rules = models.JSONField()

    @property
    def tag(self) -> str:
        """Return the tag of the traces whose labels are redone."""
        return f"redo-{self.old}"
