"""Creates and changes rules, and starts their rounds of scoring."""

from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from learning.clients.address_guard import check_url
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.evals.models import Alert, Round, Rule
from webapp.projects.actions import audit
from webapp.traces.models import Trace

_RETRY_DELAY = timedelta(minutes=1)


@transaction.atomic
def create_rule(*, rule: Rule, actor: str) -> Rule:
    """Save a new rule, which scores the traces that arrive or change from now on."""
    rule.project.lock()
    if rule.project.rules.filter(name=rule.name).exists():
        raise Conflict(f"There is already a rule named {rule.name}.")
    check_url(rule.alert_url)
    rule.save()
    audit(rule.project, actor, "rule.create", name=rule.name)
    return rule


@transaction.atomic
def set_paused(*, rule: Rule, paused: bool, actor: str) -> None:
    """Pause or resume a rule. Either ends its back-fill and its round."""
    Rule.objects.filter(pk=rule.pk).update(paused=paused, backfill_below=None)
    for job in rule.rounds.filter(state__in=ACTIVE):
        job.cancel()
    audit(rule.project, actor, "rule.pause" if paused else "rule.resume", name=rule.name)


@transaction.atomic
def start_backfill(*, rule: Rule, actor: str) -> None:
    """Have a rule score the old traffic too, the newest first."""
    trace_pks = rule.project.traces.order_by("-pk").values_list("pk", flat=True)
    newest_pk = trace_pks.first() or 0
    Rule.objects.filter(pk=rule.pk).update(backfill_below=newest_pk + 1, paused=False)
    audit(rule.project, actor, "rule.backfill", name=rule.name)


def dismiss_alert(*, alert: Alert) -> None:
    Alert.objects.filter(pk=alert.pk).update(dismissed=True)


def unseen_traces(rule: Rule) -> "QuerySet[Trace]":
    """Return the traces that changed after the rule's cursor, in the order of their changes.

    A conversation is left until it has been quiet for a while, since it may still grow.
    """
    quiet_since = timezone.now() - timedelta(seconds=settings.QUIET_SECONDS)
    traces = rule.project.traces.filter(changed_at__range=(rule.seen_until, quiet_since))
    after_cursor = Q(changed_at__gt=rule.seen_until) | Q(pk__gt=rule.seen_trace)
    return traces.filter(after_cursor).order_by("changed_at", "pk")


@transaction.atomic
def start_round(*, rule: Rule) -> Round | None:
    """Start a round of scoring, unless one is running or has just failed."""
    rule.project.lock()
    if last_round := rule.rounds.order_by("pk").last():
        retry_cutoff = timezone.now() - _RETRY_DELAY
        just_failed = last_round.state == State.FAILED and last_round.heartbeat_at > retry_cutoff
        if last_round.active or just_failed:
            return None

    rule.rounds.all().delete()
    job = rule.rounds.create()
    job.send()
    return job
