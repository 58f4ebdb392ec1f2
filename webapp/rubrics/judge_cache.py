"""Keeps a project's judge replies in the database, and counts their tokens against its budget."""

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from learning.rewards.judge_usage import Usage
from learning.types.json_values import storable_text
from webapp.rubrics.judge_allowance import current_allowance
from webapp.rubrics.models import JudgeReply, JudgeSetting


class DatabaseJudgeCache:
    """The `JudgeCache` of one project."""

    def __init__(self, setting: JudgeSetting) -> None:
        self._project = setting.project
        self._daily_tokens = setting.daily_tokens
        self._allowance = current_allowance()

    def lookup(self, keys: list[str]) -> dict[str, str]:
        """Return the replies that are stored under any of the keys."""
        replies = self._project.judge_replies.filter(key__in=keys)
        return dict(replies.values_list("key", "text"))

    def is_budget_spent(self) -> bool:
        """Say whether the tokens of the day, in UTC, have been used."""
        if self._allowance:
            self._allowance.check()
        if self._daily_tokens is None:
            return False

        today = timezone.now().date()
        usage = self._project.judge_usage.filter(day=today).first()
        spent = usage.prompt_tokens + usage.completion_tokens if usage else 0
        return spent >= self._daily_tokens

    @transaction.atomic
    def record(self, replies: dict[str, str], usage: Usage) -> None:
        """Store replies by their keys, and add the calls' tokens to the day's usage."""
        if self._allowance:
            self._allowance.spent.add(usage)
        rows = [
            JudgeReply(project=self._project, key=key, text=storable_text(text))
            for key, text in replies.items()
        ]
        JudgeReply.objects.bulk_create(rows, ignore_conflicts=True)

        today = timezone.now().date()
        total, _ = self._project.judge_usage.get_or_create(day=today)
        self._project.judge_usage.filter(pk=total.pk).update(
            calls=F("calls") + usage.calls,
            prompt_tokens=F("prompt_tokens") + usage.prompt_tokens,
            completion_tokens=F("completion_tokens") + usage.completion_tokens,
            cached_tokens=F("cached_tokens") + usage.cached_tokens,
        )
