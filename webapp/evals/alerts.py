"""Notices a drop in a rule's pass rate, and delivers the alert."""

from datetime import datetime

from django.db import transaction
from django.db.models import Q

from learning.stats.intervals import proportion_interval
from learning.types.records import Record
from webapp.core.jobs import State
from webapp.evals.models import Alert, Rule
from webapp.projects import webhooks

_MAX_RECENT_TRACES = 100
_MIN_RECENT_TRACES = 30
_MAX_BASELINE_TRACES = 1000
_MIN_DROP = 0.1
_VERDICTS_BETWEEN_LOOKS = 50


class AlertEvent(Record):
    """What a rule's alert address is sent. Its keys are public."""

    type: str
    rule: str
    text: str


@transaction.atomic
def check_for_a_drop(*, rule: Rule, new_verdicts: int) -> None:
    """Raise an alert if the latest traces pass clearly less often than those before them.

    A large batch is looked at in steps, oldest first, so that it cannot hide a short drop.
    """
    # The project's lock would make ingest wait after every batch.
    Rule.objects.select_for_update(no_key=True).filter(pk=rule.pk).first()
    scored = rule.evaluations.exclude(verdict="").order_by("-timestamp", "-pk")
    window = _MAX_RECENT_TRACES + _MAX_BASELINE_TRACES
    newest_first = list(scored.values_list("timestamp", "verdict")[: new_verdicts + window])
    for skipped in reversed(range(0, max(new_verdicts, 1), _VERDICTS_BETWEEN_LOOKS)):
        _look_for_a_drop(rule, newest_first[skipped : skipped + window])


def _look_for_a_drop(rule: Rule, newest_first: list[tuple[datetime, str]]) -> None:
    """Compare the newest verdicts with the rest, and raise an alert if they pass less often.

    This is asked often, so it demands two 95% intervals that do not even touch.
    """
    recent_count = min(_MAX_RECENT_TRACES, len(newest_first) // 2)
    if recent_count < _MIN_RECENT_TRACES:
        return

    passed = [verdict == "good" for _, verdict in newest_first]
    recent = passed[:recent_count]
    baseline = passed[recent_count:]
    recent_rate = sum(recent) / len(recent)
    baseline_rate = sum(baseline) / len(baseline)
    if baseline_rate - recent_rate < _MIN_DROP:
        return
    _, recent_high = proportion_interval(sum(recent), len(recent))
    baseline_low, _ = proportion_interval(sum(baseline), len(baseline))
    if recent_high >= baseline_low:
        return

    until, _ = newest_first[0]
    since, _ = newest_first[recent_count - 1]
    open_or_overlapping = rule.alerts.filter(Q(dismissed=False) | Q(until__gte=since))
    if open_or_overlapping.exists():
        return

    alert = rule.alerts.create(
        text=(
            f"{rule.name} passed {recent_rate:.0%} of the latest {len(recent)} traces, down from "
            f"{baseline_rate:.0%} of the {len(baseline)} before."
        ),
        since=since,
        until=until,
        state=State.QUEUED if rule.alert_url else State.DONE,
    )
    if rule.alert_url:
        alert.send()


def deliver(alert: Alert) -> None:
    """Post an alert to its rule's address."""
    rule = alert.rule
    event = AlertEvent(type="quality.drop", rule=rule.name, text=alert.text)
    webhooks.deliver(alert, rule.project, rule.alert_url, event.as_json())
