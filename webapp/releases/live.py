"""The live A/B test: who gets which arm, and what their feedback shows so far."""

from statistics import fmean

from django.db.models import OuterRef, Q, Subquery

from learning.conversation import Conversation, digest
from learning.stats import SequentialComparison
from webapp.releases.finding import Finding, in_points
from webapp.releases.models import Release, Status
from webapp.traces.models import Arm, Call, Label, Verdict


def assign(release: Release, user: str, conversation: Conversation) -> tuple[str, Arm]:
    """The unit, which is a user or else a conversation's opening, and its arm."""
    unit = digest([release.salt, user, "" if user else conversation.opening])
    return unit, Arm.CHALLENGER if int(unit, 16) % 2 else Arm.CHAMPION


def _unit_values(release: Release) -> list[tuple[str, float]]:
    """Each unit's arm and first outcome, in the order in which the outcomes came."""
    first_label = Label.objects.filter(
        Q(turn=OuterRef("turn")) | Q(turn=None),
        trace=OuterRef("trace"),
        source=release.rule.live_source,
        created_at__gte=OuterRef("created_at"),
    )[:1]
    calls = Call.objects.filter(trace__project=release.project, experiment=release.number).annotate(
        verdict=Subquery(first_label.values("verdict")),
        rated_at=Subquery(first_label.values("created_at")),
    )
    rows = calls.values_list(
        "fell_back", "created_at", "rated_at", "trace", "unit", "arm", "verdict"
    )
    outcomes = [
        (served_at if fell_back else rated_at, trace, unit, arm, verdict, fell_back)
        for fell_back, served_at, rated_at, trace, unit, arm, verdict in rows
        if fell_back or verdict
    ]
    units, counted_traces = dict[str, tuple[str, float]](), set[int]()
    for _, trace, unit, arm, verdict, fell_back in sorted(outcomes, key=lambda row: row[:3]):
        # A conversation of short messages changes its opening as it grows, yet counts once.
        if unit not in units and trace not in counted_traces:
            units[unit] = (arm, float(verdict == Verdict.GOOD and not fell_back))
            counted_traces.add(trace)
    return list(units.values())


def read(release: Release) -> Finding:
    rule, units, comparison = release.rule, _unit_values(release), SequentialComparison()
    values: dict[str, list[float]] = {arm: [] for arm in Arm.values}
    for arm, value in units:
        comparison.add(arm, value)
        values[arm].append(value)
    low, high = comparison.interval()
    evidence = {
        "units": len(units),
        "interval": [low, high],
        **{arm: {"units": len(v), "mean": fmean(v) if v else None} for arm, v in values.items()},
    }
    detail = f"over {len(units)} rated units ({in_points(low, high)})"
    if low > -rule.live_margin:
        claim = "better" if low > 0 else f"no worse than {100 * rule.live_margin:g} points"
        reason = f"The challenger is better offline, and live {claim} {detail}."
        return Finding(Status.PASSED, reason, evidence)
    if high < -rule.live_margin:
        return Finding(Status.REJECTED, f"The challenger is worse live {detail}.", evidence)
    if len(units) >= rule.live_max_units:
        return Finding(Status.INCONCLUSIVE, f"The live test stayed undecided {detail}.", evidence)
    reason = f"The challenger is better offline. The live test is undecided so far, {detail}."
    return Finding(Status.LIVE, reason, evidence)
