"""Keeps a project's judge replies in the database, and counts their tokens against its budget."""

from typing import Any

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from learning.types.json_values import storable_text
from webapp.rubrics.models import JudgeReply, JudgeSetting

_IMPLAUSIBLE_TOKENS = 10**9


class DatabaseJudgeCache:
    """The `JudgeCache` of one project."""

    def __init__(self, setting: JudgeSetting) -> None:
        self._project = setting.project
        self._daily_tokens = setting.daily_tokens

    def lookup(self, keys: list[str]) -> dict[str, str]:
        """Return the replies that are stored under any of the keys."""
        replies = self._project.judge_replies.filter(key__in=keys)
        return dict(replies.values_list("key", "text"))

    def is_budget_spent(self) -> bool:
        """Say whether the tokens of the day, in UTC, have been used."""
        if self._daily_tokens is None:
            return False

        today = timezone.now().date()
        usage = self._project.judge_usage.filter(day=today).first()
        spent = usage.prompt_tokens + usage.completion_tokens if usage else 0
        return spent >= self._daily_tokens

    @transaction.atomic
    def record(self, replies: dict[str, str], usages: list[dict[str, Any]]) -> None:
        """Store replies by their keys, and add the calls' tokens to the day's usage."""
        rows = [
            JudgeReply(project=self._project, key=key, text=storable_text(text))
            for key, text in replies.items()
        ]
        JudgeReply.objects.bulk_create(rows, ignore_conflicts=True)

        today = timezone.now().date()
        usage, _ = self._project.judge_usage.get_or_create(day=today)
        self._project.judge_usage.filter(pk=usage.pk).update(
            calls=F("calls") + len(usages),
            prompt_tokens=F("prompt_tokens") + _total(usages, "prompt_tokens"),
            completion_tokens=F("completion_tokens") + _total(usages, "completion_tokens"),
        )


def _total(usages: list[dict[str, Any]], name: str) -> int:
    """Add up one count. It comes from another server, so a malformed one is skipped."""
    total = 0
    for usage in usages:
        count = usage.get(name) if isinstance(usage, dict) else None
        if isinstance(count, int) and 0 < count < _IMPLAUSIBLE_TOKENS:
            total += count
    return total
