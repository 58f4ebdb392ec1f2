"""Reads an experiment, and widens a live test that has shown no harm."""

from datetime import timedelta
from statistics import fmean

from django.utils import timezone

from learning.stats.tally import ARMS
from webapp.projects.actions import audit
from webapp.releases.evidence import Evidence
from webapp.releases.models import Experiment
from webapp.releases.status import GateDecision, Status

_UNITS_A_STEP = 20
_LONGEST_STEP = timedelta(days=1)
_RECENT_CALLS = 200
_RECENT_UNITS = 10


def read(experiment: Experiment) -> GateDecision:
    """Hold the project's lock."""
    evidence = Evidence.of(experiment.release.rule, experiment.evidence)
    status, reason = evidence.decide_holdback() if experiment.holdback else evidence.decide()
    if status in (Status.LIVE, Status.PROMOTED) and _has_broken_down(experiment):
        status = Status.ROLLED_BACK if experiment.holdback else Status.REJECTED
        reason = "The challenger failed most of its latest users, and the champion did not."
    report = evidence.report()
    history = experiment.history
    plotted = history[-1][0] if history else 0
    ended = status not in (Status.LIVE, Status.PROMOTED)
    if evidence.units > (1 if ended else 1.03) * plotted:
        history.append([evidence.units, *(round(it, 4) for it in report["interval"])])
    if status == Status.LIVE:
        _ramp(experiment)
    experiment.save(update_fields=["history", "percent", "ramped_at"])
    report |= {"percent": experiment.percent, "history": history}
    return GateDecision(status, evidence.in_words(reason), report)


def _has_broken_down(experiment: Experiment) -> bool:
    """Guardrails see only new units, and a team's regular users may all have enrolled long ago."""
    calls = experiment.calls().order_by("-pk").values_list("arm", "unit", "fell_back")
    latest = {(arm, unit): failed for arm, unit, failed in reversed(list(calls[:_RECENT_CALLS]))}
    old, new = ([it for (own, _), it in latest.items() if own == arm] for arm in ARMS)
    return min(len(old), len(new)) >= _RECENT_UNITS and fmean(new) > 0.5 and fmean(old) < 0.1


def _ramp(experiment: Experiment) -> None:
    release = experiment.release
    held = timezone.now() - experiment.ramped_at
    higher = [it for it in release.rule.ramp_percent if it > experiment.percent]
    if higher and held >= timedelta(minutes=release.rule.ramp_minutes):
        joined = experiment.units.filter(first_at__gte=experiment.ramped_at).count()
        # With few users, a small share may never hold that many.
        if joined >= _UNITS_A_STEP or held >= _LONGEST_STEP:
            experiment.percent = higher[0]
            experiment.ramped_at = timezone.now()
            audit(
                release.project,
                "the gate",
                "release.ramp",
                release=release.number,
                percent=higher[0],
            )
