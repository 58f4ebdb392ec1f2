"""Periodic work on the jobs that generate tasks."""

from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from webapp.core.jobs import State
from webapp.core.periodic import periodic
from webapp.synthetic.models import GenerationJob


@periodic
def forget_unused_documents() -> None:
    """Blank the documents of cancelled jobs, and of failed ones after a day for a retry."""
    failed_long_ago = Q(state=State.FAILED, ended_at__lt=timezone.now() - timedelta(days=1))
    jobs = GenerationJob.objects.filter(Q(state=State.CANCELLED) | failed_long_ago)
    jobs.exclude(document="").update(document="")
