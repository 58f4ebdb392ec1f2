"""A drop in a rule's pass rate, and its delivery."""

from django.db import transaction

from learning.stats.agreement import wilson_interval
from webapp.core.jobs import State
from webapp.evals.models import Alert, Rule
from webapp.projects import webhooks

_RECENT = 100
_BEFORE = 1000
_FEWEST = 30
_SMALLEST_DROP = 0.1


@transaction.atomic
def check_for_a_drop(*, rule: Rule) -> None:
    """It looks after every batch, so it asks for two 95% intervals that do not even touch."""
    rule.project.lock()
    scored = rule.evaluations.exclude(verdict="").order_by("-timestamp", "-pk")
    rows = list(scored.values_list("timestamp", "verdict")[: _RECENT + _BEFORE])
    split = min(_RECENT, len(rows) // 2)
    if split < _FEWEST:
        return
    since = rows[split - 1][0]
    until = rows[0][0]
    parts = (rows[:split], rows[split:])
    now, before = (sum(verdict == "good" for _, verdict in part) / len(part) for part in parts)
    apart = wilson_interval(now, split)[1] < wilson_interval(before, len(parts[1]))[0]
    told = rule.alerts.filter(dismissed=False) | rule.alerts.filter(until__gte=since)
    if apart and before - now >= _SMALLEST_DROP and not told.exists():
        text = (
            f"{rule.name} passed {now:.0%} of the latest {split} traces, down from {before:.0%} "
            f"of the {len(parts[1])} before."
        )
        state = State.QUEUED if rule.alert_url else State.DONE
        alert = rule.alerts.create(text=text, since=since, until=until, state=state)
        if rule.alert_url:
            alert.send()


def deliver(alert: Alert) -> None:
    event = {"type": "quality.drop", "rule": alert.rule.name, "text": alert.text}
    webhooks.deliver(alert, alert.rule.project, alert.rule.alert_url, event)
