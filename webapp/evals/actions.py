from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from learning.clients.address_guard import check_url
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.evals.models import Round, Rule
from webapp.projects.actions import audit
from webapp.traces.models import Trace

_AFTER_A_FAILURE = timedelta(minutes=1)


@transaction.atomic
def create_rule(*, rule: Rule, actor: str) -> Rule:
    rule.project.lock()
    if rule.project.rules.filter(name=rule.name).exists():
        raise Conflict(f"There is already a rule named {rule.name}.")
    check_url(rule.alert_url)
    rule.save()
    audit(rule.project, actor, "rule.create", name=rule.name)
    return rule


@transaction.atomic
def set_paused(*, rule: Rule, paused: bool, actor: str) -> None:
    """Pausing also ends a back-fill."""
    Rule.objects.filter(pk=rule.pk).update(paused=paused, backfill_below=None)
    for job in rule.rounds.filter(state__in=ACTIVE):
        job.cancel()
    audit(rule.project, actor, "rule.pause" if paused else "rule.resume", name=rule.name)


@transaction.atomic
def start_backfill(*, rule: Rule, actor: str) -> None:
    newest = rule.project.traces.order_by("-pk").values_list("pk", flat=True).first() or 0
    Rule.objects.filter(pk=rule.pk).update(backfill_below=newest + 1, paused=False)
    audit(rule.project, actor, "rule.backfill", name=rule.name)


def unseen(rule: Rule) -> "QuerySet[Trace]":
    """A conversation is left until it has been quiet for a while."""
    quiet = timezone.now() - timedelta(seconds=settings.QUIET_SECONDS)
    traces = rule.project.traces.filter(changed_at__range=(rule.seen_until, quiet))
    later = Q(changed_at__gt=rule.seen_until) | Q(pk__gt=rule.seen_trace)
    return traces.filter(later).order_by("changed_at", "pk")


@transaction.atomic
def start_round(*, rule: Rule) -> Round | None:
    rule.project.lock()
    if last := rule.rounds.order_by("pk").last():
        resting = (
            last.state == State.FAILED and last.heartbeat_at > timezone.now() - _AFTER_A_FAILURE
        )
        if last.active or resting:
            return None
    rule.rounds.all().delete()
    job = rule.rounds.create()
    job.send()
    return job
