"""Decides on an experiment, and widens a live test that has shown no harm."""

from datetime import timedelta
from statistics import fmean

from django.utils import timezone

from webapp.projects.actions import audit
from webapp.releases.evidence import IntervalPoint, LiveEvidence
from webapp.releases.live.decision import Cause, LiveComparison
from webapp.releases.models import Experiment
from webapp.releases.status import GateDecision, Status
from webapp.releases.transitions import GATE

# The history gains a point when the units have grown by this factor, so it stays short.
_HISTORY_GROWTH = 1.03

_MIN_UNITS_PER_RAMP_STEP = 20
_MAX_RAMP_STEP = timedelta(days=1)

# In a burst of traffic, the faster arm's calls and ratings are all stored before the other's.
_UNEVEN_GRACE = timedelta(minutes=2)

_RECENT_CALLS = 200
_MIN_RECENT_UNITS = 10
_BROKEN_FAILURE_RATE = 0.5
_HEALTHY_FAILURE_RATE = 0.1


def decide_experiment(experiment: Experiment) -> GateDecision[LiveEvidence]:
    """Decide on a live test or a holdback, and store its history and its ramp.

    The caller holds the project's lock.
    """
    comparison = LiveComparison.from_state(experiment.release.rule, experiment.state)
    if experiment.holdback:
        status, cause, reason = comparison.decide_holdback()
    else:
        status, cause, reason = comparison.decide()

    is_uneven = cause == Cause.UNEVEN_ARMS
    if not is_uneven:
        experiment.uneven_since = None
    else:
        experiment.uneven_since = experiment.uneven_since or timezone.now()
        if timezone.now() - experiment.uneven_since < _UNEVEN_GRACE:
            status = Status.LIVE
            reason = "The arms are uneven, so the test waits for calls and ratings under way."

    goes_on = status in (Status.LIVE, Status.PROMOTED)
    if goes_on and _challenger_has_broken_down(experiment):
        goes_on = False
        status = Status.ROLLED_BACK if experiment.holdback else Status.REJECTED
        reason = "The challenger failed most of its latest users, and the champion did not."

    _extend_history(experiment, comparison, is_final=not goes_on)
    if status == Status.LIVE and not is_uneven:
        _ramp_up_if_due(experiment)
    experiment.save(update_fields=["history", "percent", "ramped_at", "uneven_since"])

    evidence = comparison.evidence()
    evidence.percent = experiment.percent
    evidence.history = experiment.interval_history
    return GateDecision(status, comparison.explain(reason), evidence)


def _challenger_has_broken_down(experiment: Experiment) -> bool:
    """Say whether the latest call of most recent units failed, in the challenger's arm alone.

    Guardrails see only new units, and a team's regular users may all have enrolled long ago.
    """
    newest_first = experiment.calls().order_by("-pk").values_list("arm", "unit", "fell_back")
    latest_call_failed: dict[str, dict[str, bool]] = {"champion": {}, "challenger": {}}
    for arm, unit, failed in newest_first[:_RECENT_CALLS]:
        if arm in latest_call_failed:
            latest_call_failed[arm].setdefault(unit, failed)

    champion = latest_call_failed["champion"].values()
    challenger = latest_call_failed["challenger"].values()
    if min(len(champion), len(challenger)) < _MIN_RECENT_UNITS:
        return False
    return fmean(challenger) > _BROKEN_FAILURE_RATE and fmean(champion) < _HEALTHY_FAILURE_RATE


def _extend_history(experiment: Experiment, comparison: LiveComparison, is_final: bool) -> None:
    """Add the present interval to the history, if enough units have come since its last point."""
    history = experiment.interval_history
    units_at_last_point = history[-1].units if history else 0
    growth = 1 if is_final else _HISTORY_GROWTH
    if comparison.units > growth * units_at_last_point:
        low, high = comparison.metric.interval()
        point = IntervalPoint(comparison.units, round(low, 4), round(high, 4))
        experiment.history.append(list(point))


def _ramp_up_if_due(experiment: Experiment) -> None:
    """Enrol the ramp's next share of users, once this step has had its time and enough units."""
    release = experiment.release
    rule = release.rule
    later_steps = [percent for percent in rule.ramp_percent if percent > experiment.percent]
    time_at_step = timezone.now() - experiment.ramped_at
    if not later_steps or time_at_step < timedelta(minutes=rule.ramp_minutes):
        return

    new_units = experiment.units.filter(first_at__gte=experiment.ramped_at).count()
    # With few users, a small share may never hold that many, so the wait has a limit.
    if new_units < _MIN_UNITS_PER_RAMP_STEP and time_at_step < _MAX_RAMP_STEP:
        return

    experiment.percent = later_steps[0]
    experiment.ramped_at = timezone.now()
    audit(release.project, GATE, "release.ramp", release=release.number, percent=later_steps[0])
