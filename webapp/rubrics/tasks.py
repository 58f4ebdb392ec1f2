"""Periodic work on the judge's cache."""

from datetime import timedelta

from django.utils import timezone

from webapp.core.periodic import periodic
from webapp.rubrics.models import JudgeReply

_JUDGE_REPLIES_KEPT = timedelta(days=30)


@periodic
def expire_judge_replies() -> None:
    """Delete the cached replies that are more than 30 days old."""
    cutoff = timezone.now() - _JUDGE_REPLIES_KEPT
    JudgeReply.objects.filter(created_at__lt=cutoff).delete()
