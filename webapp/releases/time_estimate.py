"""About how many days a live test needs."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from learning.stats.tally import ARMS, units_needed
from webapp.projects.models import Project
from webapp.releases.evidence import Evidence
from webapp.releases.models import Experiment, Release
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status
from webapp.traces.models import Source

_ASSUMED_GAIN = 0.05
_ASSUMED_VARIANCE = 0.2
_UNITS_TO_TRUST = 100
_DAY = timedelta(days=1)
_RECENT = 5000


def _units_a_day(project: Project, rule: ReleaseRule) -> float:
    """That would have had a value, lately."""
    rows: Any = project.traces.values_list("timestamp", "user_id", "session_id", "pk")
    if rule.live_metric == "outcome" and rule.absent_outcome is None:
        rows = project.outcomes.filter(name=rule.outcome).values_list("created_at", "session_id")
    elif rule.live_metric in ("feedback", "reviewers"):
        source = rule.live_source if rule.live_metric == "feedback" else Source.REVIEWER
        labels = project.labels.filter(source=source).exclude(trace=None)
        rows = labels.values_list("created_at", "trace__user_id", "trace__session_id", "trace")
    now = timezone.now()
    recent = [row for row in rows.order_by("-pk")[:_RECENT] if row[0] > now - 7 * _DAY]
    units = {next(filter(None, row[1:])) for row in recent}
    period = now - min((row[0] for row in recent), default=now)
    return len(units) / max(period / _DAY, 1 / 24 if len(recent) == _RECENT else 1)


def outlook(project: Project, rule: ReleaseRule, test: Experiment | None = None) -> dict[str, Any]:
    """The gain assumed, the units that would show it, and the days until then, where known."""
    evidence = Evidence.of(rule, test.evidence if test else {})
    gain = 0 if rule.live_margin else _ASSUMED_GAIN
    variance = _ASSUMED_VARIANCE
    old, new = (evidence.metric.mean(arm) for arm in ARMS)
    if seen := evidence.units >= _UNITS_TO_TRUST and old is not None and new is not None:
        gain = (new or 0) - (old or 0)
        middle = ((old or 0) + (new or 0)) / 2
        variance = middle * (1 - middle)
    needed = units_needed(abs(gain + rule.live_margin), variance)
    found = {"gain": gain, "seen": seen, "units": needed, "days": None}
    if needed is None or needed > rule.live_max_units:
        return found | {"units": None}
    wait = timedelta(minutes=rule.window_minutes)
    elapsed = timezone.now() - test.started_at if test else timedelta(0)
    if evidence.units >= _UNITS_TO_TRUST / 5:
        pace = evidence.units / max((elapsed - wait) / _DAY, 1e-4)
        wait = timedelta(0)
    else:
        pace = _units_a_day(project, rule) * rule.ramp_percent[-1] / 100
        wait += (len(rule.ramp_percent) - 1) * timedelta(minutes=rule.ramp_minutes)
        wait = max(wait - elapsed, timedelta(0))
    left = max(needed - evidence.units, needed / 10)
    return found | {"days": left / pace + wait / _DAY if pace else None}


def outlook_of(release: Release) -> dict[str, Any] | None:
    if release.status not in (Status.OFFLINE, Status.SHADOW, Status.LIVE):
        return None
    return outlook(release.project, release.rule, release.experiments.first())
