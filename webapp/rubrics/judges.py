"""Which model judges for a project, and what it has said and cost."""

from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from learning.clients.address_guard import check_url
from learning.rewards.judge_client import Judge
from learning.types.json_values import storable_text
from webapp.core.encryption import decrypt, encrypt
from webapp.deployments.models import Replica, trainable_of
from webapp.deployments.serving import ServedCandidate
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.models import JudgeReply, JudgeSetting


def setting_of(project: Project) -> JudgeSetting:
    return JudgeSetting.objects.filter(project=project).first() or JudgeSetting(project=project)


def needs_address_guard(project: Project, url: str) -> bool:
    """Whether only a user has named this address."""
    replicas = Replica.objects.filter(endpoint__project=project, url=url.rstrip("/"), trusted=True)
    return url != settings.JUDGE_URL and not replicas.exists()


@transaction.atomic
def set_judge(*, setting: JudgeSetting, key: str, actor: str) -> None:
    """An empty key keeps the stored one, but never for another address."""
    setting.project.lock()
    if needs_address_guard(setting.project, setting.url):
        check_url(setting.url)
    if key or setting.url != setting_of(setting.project).url:
        setting.encrypted_key = encrypt(key)
    setting.save()
    audit(setting.project, actor, "judge.set", model=setting.model, new_key=bool(key))


class _Ledger:
    def __init__(self, setting: JudgeSetting) -> None:
        self._project = setting.project
        self._budget = setting.daily_tokens

    def recall(self, keys: list[str]) -> dict[str, str]:
        return dict(self._project.judge_replies.filter(key__in=keys).values_list("key", "text"))

    def is_spent(self) -> bool:
        today = self._project.judge_usage.filter(day=timezone.now().date()).first()
        spent = today.prompt_tokens + today.completion_tokens if today else 0
        return self._budget is not None and spent >= self._budget

    @transaction.atomic
    def record(self, replies: dict[str, str], usages: list[dict[str, Any]]) -> None:
        rows = (
            JudgeReply(project=self._project, key=k, text=storable_text(v))
            for k, v in replies.items()
        )
        JudgeReply.objects.bulk_create(rows, ignore_conflicts=True)
        added = {"calls": F("calls") + len(usages)}
        for name in ("prompt_tokens", "completion_tokens"):
            counts = (usage.get(name) for usage in usages if isinstance(usage, dict))
            added[name] = F(name) + sum(n for n in counts if isinstance(n, int) and 0 < n < 10**9)
        today, _ = self._project.judge_usage.get_or_create(day=timezone.now().date())
        self._project.judge_usage.filter(pk=today.pk).update(**added)


def has_own_judge(project: Project) -> bool:
    """Say whether someone has set a judge, so that the base model does not stand in for one."""
    return bool(setting_of(project).url or settings.JUDGE_URL)


def judge_name(project: Project) -> str:
    return setting_of(project).model or settings.JUDGE_MODEL or trainable_of(project).model


def judge_for(project: Project) -> Judge:
    """The project's own, or the operator's, or else the project's base model with no adapter."""
    setting = setting_of(project)
    built_in = False
    guard_addresses = False
    if setting.url:
        where = (setting.url, setting.model, decrypt(setting.encrypted_key, "the judge's"))
        guard_addresses = needs_address_guard(project, setting.url)
    elif settings.JUDGE_URL:
        where = (settings.JUDGE_URL, settings.JUDGE_MODEL, settings.JUDGE_API_KEY)
    else:
        base = trainable_of(project)
        target = ServedCandidate.of(base).reachable()[0]
        where = (target.url, base.model, target.api_key)
        built_in = target.built_in
        guard_addresses = target.guard_addresses
    limits = (setting.concurrency, setting.max_characters)
    return Judge(
        *where, _Ledger(setting), *limits, fixed_choices=built_in, guard_addresses=guard_addresses
    )
