"""Which terms score live replies, and when. The scoring is a job, since it may call a judge."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from learning.rewards.terms import GROUP_TERMS, LearnedTerm, ReferenceTerm, Term
from webapp.core.jobs import State
from webapp.releases.models import Experiment, Release, Unit

_RETRY_DELAY = timedelta(minutes=1)


def live_vetoes(release: Release) -> list[Term]:
    """Return the vetoes that can score a live reply. The other kinds need labels or a group."""
    return [
        term
        for term in release.rubric_version.rubric.terms
        if term.role == "veto" and not isinstance(term, (LearnedTerm, ReferenceTerm, *GROUP_TERMS))
    ]


def grading_period(release: Release) -> timedelta:
    """Return the time, from a unit's first call, whose replies the terms score."""
    rule = release.rule
    if rule.live_metric == "audit":
        return rule.window
    return min(rule.window, timedelta(seconds=settings.GUARD_SECONDS))


def units_to_grade(experiment: Experiment) -> "QuerySet[Unit]":
    """Return the units that owe their scores and whose grading period is over, oldest first."""
    cutoff = timezone.now() - grading_period(experiment.release)
    return experiment.units.filter(to_grade=True, first_at__lte=cutoff).order_by("first_at")


@transaction.atomic
def start_grading(*, experiment: Experiment) -> None:
    """Start a grading job if a unit needs one, unless one is running or has just failed."""
    experiment.release.project.lock()
    if last_job := experiment.gradings.order_by("pk").last():
        retry_cutoff = timezone.now() - _RETRY_DELAY
        just_failed = last_job.state == State.FAILED and last_job.heartbeat_at > retry_cutoff
        if last_job.active or just_failed:
            return
    if units_to_grade(experiment).exists():
        experiment.gradings.all().delete()
        experiment.gradings.create().send()
