"""Turns an experiment's calls into units, and adds each unit's values to the evidence once."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from statistics import fmean

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, QuerySet
from django.utils import timezone

from learning.rewards.terms import LearnedTerm, RankTerm, ReferenceTerm, Term
from webapp.core.jobs import State
from webapp.releases import ratings
from webapp.releases.evidence import Evidence, Observed
from webapp.releases.models import Experiment, Release, Unit
from webapp.traces.models import Call

_AT_ONCE = 500
_AFTER_A_FAILURE = timedelta(minutes=1)
_ALL_GRADED_UP_TO = 1000
_THEN_ONE_IN = 20


@contextmanager
def adding_to(experiment: Experiment) -> Iterator[Evidence]:
    with transaction.atomic():
        experiment.release.project.lock()
        experiment.refresh_from_db(fields=["evidence", "cursor", "active"])
        evidence = Evidence.of(experiment.release.rule, experiment.evidence)
        yield evidence
        experiment.evidence = evidence.stored()
        experiment.save(update_fields=["evidence", "cursor"])


def live_vetoes(release: Release) -> list[Term]:
    """The other kinds need labels or a group."""
    vetoes = (term for term in release.rubric_version.rubric.terms if term.role == "veto")
    return [
        vetoe for vetoe in vetoes if not isinstance(vetoe, LearnedTerm | RankTerm | ReferenceTerm)
    ]


def window_of(release: Release) -> timedelta:
    return timedelta(minutes=release.rule.window_minutes)


def moment_of(call: Call) -> datetime:
    return call.timestamp or call.created_at


def calls_by_unit(
    experiment: Experiment, units: Sequence[Unit], within: timedelta | None
) -> dict[str, list[Call]]:
    """In order. Each has its trace's `session_id`."""
    first_at = {unit.key: unit.first_at for unit in units}
    found = defaultdict[str, list[Call]](list)
    calls = experiment.calls().filter(unit__in=first_at).annotate(session_id=F("trace__session_id"))
    if within is not None and units:
        calls = calls.filter(timestamp__lte=max(first_at.values()) + within)
    for call in sorted(calls, key=moment_of):
        if within is None or moment_of(call) <= first_at[call.unit] + within:
            found[call.unit].append(call)
    return found


def catch_up(experiment: Experiment) -> None:
    """In short transactions, since ingest waits for them."""
    steps: list[Callable[[Experiment, Evidence], int]] = [_enrol, _guard, _value]
    for step in steps:
        done = _AT_ONCE
        while done >= _AT_ONCE:
            with adding_to(experiment) as evidence:
                done = step(experiment, evidence) if experiment.active else 0


def _observed(call: Call) -> Observed:
    if call.error or call.fell_back:
        # A caller who gave up has waited at least this long.
        return Observed(call.fell_back, call.latency_ms, abandoned=not call.fell_back)
    cost = call.usage.get("cost")
    cost = cost if isinstance(cost, int | float) else None
    return Observed(False, call.latency_ms, call.reply_length, call.tools_called, cost)


def _enrol(experiment: Experiment, evidence: Evidence) -> int:
    calls = list(experiment.calls().filter(pk__gt=experiment.cursor).order_by("pk")[:_AT_ONCE])
    known = experiment.units.filter(key__in={call.unit for call in calls})
    seen = set(known.values_list("key", flat=True))
    new = []
    audited = evidence.rule.live_metric == "audit"
    vetoes = live_vetoes(experiment.release)
    for call in sorted(calls, key=moment_of):
        if call.unit not in seen:
            seen.add(call.unit)
            evidence.enrolled[call.arm] += 1
            evidence.observe("first", call.arm, [_observed(call)])
            early = sum(evidence.enrolled.values()) <= _ALL_GRADED_UP_TO
            vetoed = bool(vetoes) and (early or zlib.crc32(call.unit.encode()) % _THEN_ONE_IN == 0)
            evidence.vetoes_owed += vetoed
            flags = {"to_grade": audited or vetoed, "to_value": not audited}
            new.append(
                Unit(
                    experiment=experiment,
                    key=call.unit,
                    arm=call.arm,
                    first_at=moment_of(call),
                    **flags,
                )
            )
    Unit.objects.bulk_create(new)
    experiment.cursor = calls[-1].pk if calls else experiment.cursor
    evidence.calls += len(calls)
    return len(calls)


def _guard(experiment: Experiment, evidence: Evidence) -> int:
    period = timedelta(seconds=settings.GUARD_SECONDS)
    due = experiment.units.filter(to_guard=True, first_at__lte=timezone.now() - period)
    units = list(due.order_by("first_at")[:_AT_ONCE])
    calls = calls_by_unit(experiment, units, period)
    for unit in units:
        if own := calls[unit.key]:
            evidence.observe("later", unit.arm, [*map(_observed, own)])
    Unit.objects.filter(pk__in=[unit.pk for unit in units]).update(to_guard=False)
    return len(units)


def _value(experiment: Experiment, evidence: Evidence) -> int:
    waiting = experiment.units.filter(to_value=True).order_by("first_at")
    if window := window_of(experiment.release):
        waiting = waiting.filter(first_at__lte=timezone.now() - window)
    # Reviewers may come days later, so for them the window bounds only the calls.
    if not window or evidence.rule.live_metric == "reviewers":
        open_ = Exists(waiting.filter(key=OuterRef("unit")))
        keys = ratings.rated_calls(experiment).filter(open_).values_list("unit", flat=True)
        waiting = waiting.filter(key__in=list(keys.order_by().distinct()[:_AT_ONCE]))
    return _settle(experiment, evidence, list(waiting[:_AT_ONCE]))


def _settle(experiment: Experiment, evidence: Evidence, units: list[Unit]) -> int:
    window = window_of(experiment.release)
    found = ratings.of_units(experiment, units, calls_by_unit(experiment, units, window or None))
    for unit in units:
        own = found[unit.key] if window else found[unit.key][:1]
        if own:
            unit.value = fmean(rating.value for rating in own)
            evidence.add_value(unit.arm, unit.value)
        unit.to_value = False
    Unit.objects.bulk_update(units, ["value", "to_value"])
    return len(units)


def graded_period(release: Release) -> timedelta:
    window = window_of(release)
    early = min(window, timedelta(seconds=settings.GUARD_SECONDS))
    return window if release.rule.live_metric == "audit" else early


def to_grade(experiment: Experiment) -> "QuerySet[Unit]":
    ripe = timezone.now() - graded_period(experiment.release)
    return experiment.units.filter(to_grade=True, first_at__lte=ripe).order_by("first_at")


@transaction.atomic
def start_grading(*, experiment: Experiment) -> None:
    experiment.release.project.lock()
    if last := experiment.gradings.order_by("pk").last():
        resting = (
            last.state == State.FAILED and last.heartbeat_at > timezone.now() - _AFTER_A_FAILURE
        )
        if last.active or resting:
            return
    if to_grade(experiment).exists():
        experiment.gradings.all().delete()
        experiment.gradings.create().send()
