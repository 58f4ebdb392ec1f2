"""Estimates how many units and days a live test needs."""

from datetime import timedelta
from typing import Any

from django.utils import timezone

from learning.stats.tally import units_needed
from learning.types.records import Record
from webapp.projects.models import Project
from webapp.releases.live.decision import LiveComparison
from webapp.releases.models import Experiment, Release
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status
from webapp.traces.models import Source

_ASSUMED_GAIN = 0.05
_ASSUMED_VARIANCE = 0.2
# From this many rated units on, the test's own gain or pace replaces the assumed one.
_UNITS_TO_TRUST_THE_GAIN = 100
_UNITS_TO_TRUST_THE_PACE = 20

_DAY = timedelta(days=1)
_RECENT_PERIOD = timedelta(days=7)
_MAX_RECENT_ROWS = 5000


class LiveTestEstimate(Record):
    """How long a live test will take to decide."""

    gain: int | float
    """The challenger's mean minus the champion's, on which the estimate rests."""
    seen: bool
    """Whether that gain was measured by the test. Otherwise it is assumed."""
    units: int | None
    """The rated units that would decide. It is null if the test would reach its limit first."""
    days: float | None
    """The days from now. It is null if there is no recent traffic to go by."""


def estimate_for_release(release: Release) -> LiveTestEstimate | None:
    """Estimate a release's live test, unless that is over or will never begin."""
    if release.status not in (Status.OFFLINE, Status.SHADOW, Status.LIVE):
        return None
    return estimate_live_test(release.project, release.rule, release.experiments.first())


def estimate_live_test(
    project: Project,
    rule: ReleaseRule,
    experiment: Experiment | None = None,
) -> LiveTestEstimate:
    """Estimate a live test under this rule, with what `experiment` has seen if it has begun."""
    comparison = LiveComparison.from_state(rule, experiment.state if experiment else None)
    champion = comparison.metric.mean("champion")
    challenger = comparison.metric.mean("challenger")

    gain = 0 if rule.live_margin else _ASSUMED_GAIN
    variance = _ASSUMED_VARIANCE
    seen = False
    if (
        comparison.units >= _UNITS_TO_TRUST_THE_GAIN
        and champion is not None
        and challenger is not None
    ):
        seen = True
        gain = challenger - champion
        pooled_mean = (champion + challenger) / 2
        variance = pooled_mean * (1 - pooled_mean)

    needed = units_needed(abs(gain + rule.live_margin), variance)
    if needed is None or needed > rule.live_max_units:
        return LiveTestEstimate(gain=gain, seen=seen, units=None, days=None)

    elapsed = timezone.now() - experiment.started_at if experiment else timedelta(0)
    days = _days_left(project, rule, elapsed, units_so_far=comparison.units, needed=needed)
    return LiveTestEstimate(gain=gain, seen=seen, units=needed, days=days)


def _days_left(
    project: Project,
    rule: ReleaseRule,
    elapsed: timedelta,
    units_so_far: int,
    needed: int,
) -> float | None:
    """Divide the units left by the test's own pace or, early on, by the project's."""
    if units_so_far >= _UNITS_TO_TRUST_THE_PACE:
        days_with_values = max((elapsed - rule.window) / _DAY, 1e-4)
        units_per_day = units_so_far / days_with_values
        delay = timedelta(0)
    else:
        units_per_day = _recent_units_per_day(project, rule) * rule.ramp_percent[-1] / 100
        ramp_time = (len(rule.ramp_percent) - 1) * timedelta(minutes=rule.ramp_minutes)
        delay = max(rule.window + ramp_time - elapsed, timedelta(0))
    if not units_per_day:
        return None

    # A test that has outlasted its estimate is still given a tenth of it.
    units_left = max(needed - units_so_far, needed / 10)
    return units_left / units_per_day + delay / _DAY


def _recent_units_per_day(project: Project, rule: ReleaseRule) -> float:
    """Return the number of units a day that would have had a value in the past week."""
    now = timezone.now()
    times = []
    units = set()
    for time, *identifiers in _events_with_a_value(project, rule)[:_MAX_RECENT_ROWS]:
        if time > now - _RECENT_PERIOD:
            times.append(time)
            units.add(next(identifier for identifier in identifiers if identifier))

    days = (now - min(times, default=now)) / _DAY
    # A few rows from the last minutes are no pace, but a full sample of an hour's is.
    min_days = 1 / 24 if len(times) == _MAX_RECENT_ROWS else 1
    return len(units) / max(days, min_days)


def _events_with_a_value(project: Project, rule: ReleaseRule) -> Any:
    """Return rows, newest first, of a time and then the ids that may name a unit, best first."""
    if rule.live_metric == "outcome" and rule.absent_outcome is None:
        outcomes = project.outcomes.filter(name=rule.outcome).order_by("-pk")
        return outcomes.values_list("created_at", "session_id")
    if rule.live_metric in ("feedback", "reviewers"):
        source = rule.live_source if rule.live_metric == "feedback" else Source.REVIEWER
        labels = project.labels.filter(source=source).exclude(trace=None).order_by("-pk")
        return labels.values_list("created_at", "trace__user_id", "trace__session_id", "trace")
    traces = project.traces.order_by("-pk")
    return traces.values_list("timestamp", "user_id", "session_id", "pk")
