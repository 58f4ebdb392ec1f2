"""Decides which model judges for a project."""

from django.conf import settings
from django.db import transaction

from learning.clients.address_guard import check_url
from learning.rewards.judge_client import Judge
from webapp.core.encryption import decrypt, encrypt
from webapp.deployments.models import Replica, trainable_of
from webapp.deployments.serving import ServedCandidate
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.judge_cache import DatabaseJudgeCache
from webapp.rubrics.models import JudgeSetting, JudgeUsage

_DAYS_OF_USAGE = 14


def judge_setting_of(project: Project) -> JudgeSetting:
    """Return the project's judge setting, or an unsaved one with the defaults."""
    setting = JudgeSetting.objects.filter(project=project).first()
    return setting or JudgeSetting(project=project)


def needs_address_guard(project: Project, url: str) -> bool:
    """Say whether only a user has named this address, and not the operator."""
    if url == settings.JUDGE_URL:
        return False

    trusted_replicas = Replica.objects.filter(
        endpoint__project=project,
        url=url.rstrip("/"),
        trusted=True,
    )
    return not trusted_replicas.exists()


@transaction.atomic
def set_judge(*, setting: JudgeSetting, key: str, actor: str) -> None:
    """Save the judge setting. An empty key keeps the stored one, but never for another address."""
    project = setting.project
    project.lock()
    if needs_address_guard(project, setting.url):
        check_url(setting.url)

    if key or setting.url != judge_setting_of(project).url:
        setting.encrypted_key = encrypt(key)
    setting.save()
    audit(project, actor, "judge.set", model=setting.model, new_key=bool(key))


def has_own_judge(project: Project) -> bool:
    """Say whether someone has set a judge, so that the base model does not stand in for one."""
    return bool(judge_setting_of(project).url or settings.JUDGE_URL)


def judge_name(project: Project) -> str:
    """Return the name of the model that judges for the project."""
    return judge_setting_of(project).model or settings.JUDGE_MODEL or trainable_of(project).model


def recent_usage(project: Project) -> list[JudgeUsage]:
    """Return the latest days on which the project asked its judge, the latest first."""
    return list(project.judge_usage.order_by("-day")[:_DAYS_OF_USAGE])


def judge_for(project: Project) -> Judge:
    """Return the project's own judge, or the operator's, or else its base model with no adapter."""
    setting = judge_setting_of(project)
    is_built_in = False
    guard_addresses = False
    if setting.url:
        url = setting.url
        model = setting.model
        api_key = decrypt(setting.encrypted_key, "the judge's")
        guard_addresses = needs_address_guard(project, url)
    elif settings.JUDGE_URL:
        url = settings.JUDGE_URL
        model = settings.JUDGE_MODEL
        api_key = settings.JUDGE_API_KEY
    else:
        base = trainable_of(project)
        target = ServedCandidate.of(base).reachable()[0]
        url = target.url
        model = base.model
        api_key = target.api_key
        is_built_in = target.built_in
        guard_addresses = target.guard_addresses

    return Judge(
        url=url,
        model=model,
        api_key=api_key,
        cache=DatabaseJudgeCache(setting),
        concurrency=setting.concurrency,
        max_characters=setting.max_characters,
        fixed_choices=is_built_in,
        guard_addresses=guard_addresses,
        separate_calls=setting.separate_calls,
    )
