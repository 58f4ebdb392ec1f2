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
    # The first user message is the part of an opening that stays the same as it grows.
    first = [message for message in conversation.messages if message["role"] == "user"][:1]
    unit = digest([release.salt, user, "" if user else Conversation(first).opening])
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
    outcomes = [
        (served_at, unit, arm, 0.0) if fell_back else (rated_at, unit, arm, verdict == Verdict.GOOD)
        for served_at, rated_at, unit, arm, verdict, fell_back in calls.values_list(
            "created_at", "rated_at", "unit", "arm", "verdict", "fell_back"
        )
        if fell_back or verdict
    ]
    units: dict[str, tuple[str, float]] = {}
    for _, unit, arm, value in sorted(outcomes):
        units.setdefault(unit, (arm, float(value)))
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
