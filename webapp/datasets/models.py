"""Proposed first wrong turns, and what keeps them up to date."""

from django.db import models
from django.utils import timezone

from webapp.projects.models import Project
from webapp.traces.models import Trace

# The passing trace that the proposal was compared with has been deleted.
LOST_ITS_PASS = models.Q(was_compared=True, passing=None)


class Proposal(models.Model):
    """A model's guess at a failed conversation's first wrong turn. It is never a label.

    Each failure has a row, which has no turn until a judge or a comparison has found one.
    """

    project = models.ForeignKey(Project, models.CASCADE, related_name="proposals", db_index=False)
    trace = models.OneToOneField(Trace, models.CASCADE, related_name="proposal")
    # A copy of the trace's group, by which a new pass finds the failures to compare with it.
    group = models.CharField(max_length=200, blank=True)
    # A digest of the messages and verdicts that it was made from. It holds only while they do.
    basis = models.CharField(max_length=32, blank=True)
    # When it was found to need making again. Empty while it is up to date.
    stale_at = models.DateTimeField(null=True)

    turn = models.PositiveIntegerField(null=True)
    reason = models.TextField(blank=True)
    # The model that proposed the turn. Empty where a comparison did.
    judge = models.CharField(max_length=200, blank=True)
    # The closest passing conversation. `was_compared` outlasts its deletion.
    passing = models.ForeignKey(Trace, models.SET_NULL, null=True, related_name="+")
    was_compared = models.BooleanField(default=False)

    # A digest of the basis and of the judge that was asked about it, or is to be at `ask_at`.
    question = models.CharField(max_length=32, blank=True)
    ask_at = models.DateTimeField(null=True)
    judge_error = models.TextField(blank=True)
    judge_failures = models.PositiveIntegerField(default=0)

    class Meta:
        indexes = [
            models.Index(fields=["project", "group"], name="proposals_by_group"),
            models.Index(
                fields=["project", "stale_at"],
                condition=models.Q(stale_at__isnull=False),
                name="stale_proposals",
            ),
            models.Index(
                fields=["project", "ask_at"],
                condition=models.Q(ask_at__isnull=False),
                name="proposals_to_ask",
            ),
            models.Index(
                fields=["project", "passing"], condition=LOST_ITS_PASS, name="proposals_lost_pass"
            ),
        ]


class ProposalCursor(models.Model):
    """How far the sweep has looked through a project's labels and changed traces."""

    project = models.OneToOneField(Project, models.CASCADE, related_name="+")
    # A digest of the settings that proposals depend on. When it changes, all are made again.
    settings = models.CharField(max_length=32, blank=True)
    seen_label = models.PositiveBigIntegerField(default=0)
    # It has seen the traces that changed up to this moment and, at that moment, up to this key.
    seen_until = models.DateTimeField(default=timezone.now)
    seen_trace = models.PositiveBigIntegerField(default=0)
