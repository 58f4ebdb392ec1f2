"""Review queues and their items, side-by-side comparisons, and the jobs that propose and rank."""

from datetime import timedelta

from django.db import models
from django.utils import timezone

from learning.types.records import Record
from webapp.core.jobs import ACTIVE, Job
from webapp.core.queues import JobQueue
from webapp.projects.models import Project
from webapp.traces.models import Label, Source, Split, Trace, Verdict

RESERVATION = timedelta(minutes=15)


class Priority(models.TextChoices):
    INFORMATIVE = "informative", "What teaches most"
    NEWEST = "newest", "Newest first"
    COMPLAINTS = "complaints", "End users' complaints"
    UNCERTAIN = "uncertain", "Scores nearest to 0.5 first"
    DISPUTED = "disputed", "Judge and reviewer disagree"
    NOVEL = "novel", "Unlike anything labelled so far"
    WRONG_TURN = "wrong_turn", "Failures with no wrong reply named"


class StoredRanking(Record):
    """The order that a `RankingJob` gave a queue. Each list holds traces' primary keys."""

    latest_ids: tuple[int, int] = (0, 0)
    """The primary keys of the latest trace and the latest label that it took into account."""
    with_corrections: list[int] = []
    flags_only: list[int] = []
    probably_right: list[int] = []


class Queue(models.Model):
    """A filter and an order of traces to review. Each item is chosen when a reviewer asks."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="queues")
    name = models.CharField(max_length=60)
    filter = models.JSONField(default=dict)
    priority = models.CharField(max_length=20, choices=Priority, default=Priority.NEWEST)
    random_percent = models.PositiveSmallIntegerField(default=20)
    overlap_percent = models.PositiveSmallIntegerField(default=0)
    closed = models.BooleanField(default=False)
    ranking = models.JSONField(default=dict)
    # The latest trace and label when a program began to wait for a ranking. Empty if none waits.
    awaited_ids = models.JSONField(default=list)
    # How many held-out sampling units the gate has asked for, after it could not decide.
    held_out_requested = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["pk"]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"],
                condition=models.Q(closed=False),
                name="one_queue_a_name",
            )
        ]

    @property
    def ranked(self) -> StoredRanking:
        return StoredRanking.model_validate(self.ranking)

    @property
    def asks_for_evaluation(self) -> bool:
        """Say whether it asks for the held-out and validation labels that the project lacks."""
        return self.priority == Priority.INFORMATIVE and not self.filter

    @property
    def is_blind(self) -> bool:
        """Say whether its reviewers are kept from others' verdicts, and from proposals."""
        return self.priority != Priority.WRONG_TURN

    @property
    def is_automatic(self) -> bool:
        """Say whether it is the queue of all failures, which comes and goes by itself."""
        return self.priority == Priority.WRONG_TURN and not self.filter


class Draw(models.Model):
    """A trace that was drawn at random. Only these give unbiased rates."""

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="draws")
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="+")
    # Set if it was drawn from this split alone, and not from all the queue's traces.
    split = models.CharField(max_length=20, choices=Split, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["queue", "trace", "split"], name="one_draw_a_sample")
        ]


def fair_draws(project: Project, *filters: object) -> "models.QuerySet[Draw]":
    """Return the draws that are a fair sample of all traces, or of those that match a filter.

    A queue of complaints or failures, or one with another filter, draws from other traces.
    """
    queues = project.queues.exclude(priority__in=[Priority.COMPLAINTS, Priority.WRONG_TURN])
    fair = [queue for queue in queues if queue.filter in ({}, *filters)]
    splits = [split for split in Split.values if {"split": split} in filters]
    return Draw.objects.filter(queue__in=fair, split__in=["", *splits])


class Ask(models.TextChoices):
    """What an item asks for. A correction is asked for only if the reply is wrong."""

    FLAG = "flag"
    CORRECTION = "correction"


class ItemState(models.TextChoices):
    RESERVED = "reserved"
    ANSWERED = "answered"
    SKIPPED = "skipped"


class Item(models.Model):
    """One trace, given to one reviewer."""

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="items")
    trace = models.ForeignKey(Trace, models.CASCADE, related_name="items")
    reviewer = models.CharField(max_length=160)
    state = models.CharField(max_length=20, choices=ItemState, default=ItemState.RESERVED)
    reserved_at = models.DateTimeField()
    at_random = models.BooleanField(default=False)
    # Empty in a queue that leaves this to the reviewer.
    asks = models.CharField(max_length=20, choices=Ask, blank=True)
    # The source of its answer. Only a program can answer as a simulated reviewer.
    source = models.CharField(max_length=20, choices=Source, default=Source.REVIEWER)
    # Whether a second reviewer is to answer it too.
    wants_second = models.BooleanField(default=False)
    # On the second reviewer's item, this is the first reviewer's.
    second_to = models.ForeignKey("self", models.CASCADE, null=True, related_name="seconds")
    # Kept here too, so that agreement still counts an answer whose label lost a settlement.
    verdict = models.CharField(max_length=10, choices=Verdict, blank=True)
    label = models.ForeignKey(Label, models.SET_NULL, null=True, related_name="+")
    # The labels that a second look or a settlement withdrew, which an undo brings back.
    overruled = models.JSONField(default=list)

    class Meta:
        constraints = [
            # One who has only flagged a trace can be asked for its correction in a second item.
            models.UniqueConstraint(
                fields=["queue", "trace", "reviewer", "asks"], name="one_item_each"
            )
        ]

    @property
    def summary(self) -> str:
        """Return the reviewer's name, with the reason and the note that they gave."""
        summary = self.reviewer
        if self.label and self.label.reason:
            summary += f" · {self.label.reason}"
        if self.label and self.label.note:
            summary += f": {self.label.note}"
        return summary

    @property
    def wrong_turn(self) -> int | None:
        """Return the turn that the answer flags bad, if it names one."""
        return self.label.turn if self.label and self.verdict == Verdict.BAD else None

    @property
    def finding(self) -> str:
        """Return the verdict, with the wrong reply's number where there are several replies."""
        turns = self.trace.conversation.turns
        if self.wrong_turn is None or self.wrong_turn not in turns or len(turns) == 1:
            return self.verdict
        return f"{self.verdict} at reply {turns.index(self.wrong_turn) + 1}"

    def disagrees_with(self, other: "Item") -> bool:
        """Say whether two answers have different verdicts, or name different wrong turns."""
        if self.verdict != other.verdict:
            return True
        wrong_turns = {self.wrong_turn, other.wrong_turn} - {None}
        return len(wrong_turns) > 1


def is_reserved() -> models.Q:
    """Return the condition that an item's reservation still holds."""
    since = timezone.now() - RESERVATION
    return models.Q(state=ItemState.RESERVED, reserved_at__gt=since, queue__closed=False)


class Comparison(models.Model):
    """Two replies to one conversation."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="comparisons")
    external_id = models.CharField(max_length=200)
    # The traces whose text it holds, so that it is deleted with either.
    first_trace = models.ForeignKey(Trace, models.CASCADE, null=True, related_name="+")
    second_trace = models.ForeignKey(Trace, models.CASCADE, null=True, related_name="+")
    messages = models.JSONField()
    first = models.TextField()
    second = models.TextField()
    # Who wrote each. Reviewers are not shown these.
    first_by = models.CharField(max_length=200, blank=True)
    second_by = models.CharField(max_length=200, blank=True)
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "external_id"], name="comparison_id_is_unique"
            )
        ]


class Choice(models.TextChoices):
    FIRST = "first"
    SECOND = "second"
    TIE = "tie"


class Vote(models.Model):
    """One reviewer's or judge's choice between a comparison's replies."""

    comparison = models.ForeignKey(Comparison, models.CASCADE, related_name="votes")
    voter = models.CharField(max_length=160)
    source = models.CharField(max_length=20, choices=Source)
    # Empty where a judge's verdict could not be read.
    choice = models.CharField(max_length=10, choices=Choice, blank=True)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["comparison", "voter", "source"], name="one_vote_each")
        ]


class ProposalJob(Job):
    """Makes the proposals that are due. A project keeps its latest."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="proposal_jobs")

    class Meta:
        db_table = "datasets_proposaljob"
        constraints = [
            models.UniqueConstraint(
                fields=["project"],
                condition=models.Q(state__in=ACTIVE),
                name="one_active_proposal_job",
            )
        ]

    def run(self) -> None:
        from webapp.review.proposing import make_proposals

        make_proposals(self)


class RankingJob(Job):
    """Ranks a queue's traces by what a label would teach. A queue keeps its latest."""

    queue = JobQueue.JUDGING

    project = models.ForeignKey(Project, models.CASCADE, related_name="+")
    review_queue = models.ForeignKey(Queue, models.CASCADE, related_name="ranking_jobs")

    def run(self) -> None:
        from webapp.review.ranking import rank_queue

        rank_queue(self)
