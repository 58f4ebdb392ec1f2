"""Turns an experiment's calls into units, and adds each unit to the comparison once.

A unit is a user, or a conversation whose user is not known. It is enrolled at its first call. Its
flags then say what it still owes: `to_guard` its first minutes' calls, `to_value` its rating, and
`to_grade` its scores by the veto and audit terms.
"""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from statistics import fmean

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef
from django.utils import timezone

from learning.types.usage import reported_amount
from webapp.releases.live import ratings
from webapp.releases.live.decision import LiveComparison
from webapp.releases.live.grading_schedule import live_vetoes
from webapp.releases.live.guardrails import FIRST_CALL, FIRST_MINUTES, CallMetrics
from webapp.releases.models import Experiment, Unit
from webapp.traces.models import Call

_BATCH_SIZE = 500
# A veto may cost a judge's call, so after the first units only a sample is checked.
_CHECK_ALL_UNITS_UP_TO = 1000
_THEN_CHECK_ONE_IN = 20


def catch_up(experiment: Experiment) -> None:
    """Add all that is due to the comparison, in short transactions, since ingest waits for them."""
    for process_batch in (_enrol_new_units, _add_first_minutes, _add_ratings):
        processed = _BATCH_SIZE
        while processed >= _BATCH_SIZE:
            with updating_comparison(experiment) as comparison:
                processed = process_batch(experiment, comparison) if experiment.active else 0


@contextmanager
def updating_comparison(experiment: Experiment) -> Iterator[LiveComparison]:
    """Load the experiment's comparison under the project's lock, and store it at the end."""
    with transaction.atomic():
        experiment.release.project.lock()
        experiment.refresh_from_db(fields=["evidence", "cursor", "active"])
        comparison = LiveComparison.from_state(experiment.release.rule, experiment.state)
        yield comparison
        experiment.evidence = comparison.state().as_json()
        experiment.save(update_fields=["evidence", "cursor"])


def _enrol_new_units(experiment: Experiment, comparison: LiveComparison) -> int:
    """Read the next batch of calls, enrol the units that are new, and return the batch's size."""
    unread_calls = experiment.calls().filter(pk__gt=experiment.cursor).order_by("pk")
    calls = list(unread_calls[:_BATCH_SIZE])
    known_units = experiment.units.filter(key__in={call.unit for call in calls})
    enrolled_keys = set(known_units.values_list("key", flat=True))
    is_audited = comparison.rule.live_metric == "audit"
    has_vetoes = bool(live_vetoes(experiment.release))

    new_units = []
    for call in sorted(calls, key=_time_of):
        if call.unit in enrolled_keys:
            continue
        enrolled_keys.add(call.unit)
        comparison.enrolled[call.arm] += 1
        comparison.guardrails.add_calls(FIRST_CALL, call.arm, [_metrics_of(call)])

        needs_veto_check = has_vetoes and _is_sampled(call.unit, comparison.units_enrolled)
        if needs_veto_check:
            comparison.vetoes_owed += 1
        unit = Unit(
            experiment=experiment,
            key=call.unit,
            arm=call.arm,
            first_at=_time_of(call),
            to_grade=is_audited or needs_veto_check,
            to_value=not is_audited,
        )
        new_units.append(unit)

    Unit.objects.bulk_create(new_units)
    if calls:
        experiment.cursor = calls[-1].pk
    comparison.calls += len(calls)
    return len(calls)


def _is_sampled(unit_key: str, units_enrolled: int) -> bool:
    """Say whether a unit's replies are to be checked by the vetoes."""
    if units_enrolled <= _CHECK_ALL_UNITS_UP_TO:
        return True
    return zlib.crc32(unit_key.encode()) % _THEN_CHECK_ONE_IN == 0


def _add_first_minutes(experiment: Experiment, comparison: LiveComparison) -> int:
    """Show the guardrails a batch of units whose first minutes are over, and return its size."""
    period = timedelta(seconds=settings.GUARD_SECONDS)
    due = experiment.units.filter(to_guard=True, first_at__lte=timezone.now() - period)
    units = list(due.order_by("first_at")[:_BATCH_SIZE])
    calls = calls_by_unit(experiment, units, within=period)

    for unit in units:
        if call_metrics := [_metrics_of(call) for call in calls[unit.key]]:
            comparison.guardrails.add_calls(FIRST_MINUTES, unit.arm, call_metrics)
    Unit.objects.filter(pk__in=[unit.pk for unit in units]).update(to_guard=False)
    return len(units)


def _add_ratings(experiment: Experiment, comparison: LiveComparison) -> int:
    """Add the values of a batch of units whose ratings are in, and return its size."""
    window = comparison.rule.window
    units = _units_due_a_value(experiment)
    calls = calls_by_unit(experiment, units, within=window or None)
    ratings_by_unit = ratings.ratings_by_unit(experiment, units, calls)

    for unit in units:
        unit_ratings = ratings_by_unit[unit.key]
        if not window:
            unit_ratings = unit_ratings[:1]
        if unit_ratings:
            unit.value = fmean(rating.value for rating in unit_ratings)
            comparison.add_value(unit.arm, unit.value)
        unit.to_value = False
    Unit.objects.bulk_update(units, ["value", "to_value"])
    return len(units)


def _units_due_a_value(experiment: Experiment) -> list[Unit]:
    """Return a batch of units whose window has closed or, with no window, that have a rating."""
    rule = experiment.release.rule
    waiting = experiment.units.filter(to_value=True).order_by("first_at")
    if rule.window:
        waiting = waiting.filter(first_at__lte=timezone.now() - rule.window)

    # Reviewers may come days later, so for them the window bounds only the calls.
    if not rule.window or rule.live_metric == "reviewers":
        unit_is_waiting = Exists(waiting.filter(key=OuterRef("unit")))
        rated_calls = ratings.rated_calls(experiment).filter(unit_is_waiting)
        rated_keys = rated_calls.values_list("unit", flat=True).order_by().distinct()
        waiting = waiting.filter(key__in=list(rated_keys[:_BATCH_SIZE]))
    return list(waiting[:_BATCH_SIZE])


def calls_by_unit(
    experiment: Experiment,
    units: Sequence[Unit],
    within: timedelta | None,
) -> dict[str, list[Call]]:
    """Return each unit's calls in order of time, up to `within` after its first.

    Each call is annotated with its trace's `session_id`.
    """
    first_at = {unit.key: unit.first_at for unit in units}
    calls = experiment.calls().filter(unit__in=first_at)
    calls = calls.annotate(session_id=F("trace__session_id"))
    if within is not None and units:
        calls = calls.filter(timestamp__lte=max(first_at.values()) + within)

    by_unit = defaultdict[str, list[Call]](list)
    for call in sorted(calls, key=_time_of):
        if within is None or _time_of(call) <= first_at[call.unit] + within:
            by_unit[call.unit].append(call)
    return by_unit


def _time_of(call: Call) -> datetime:
    return call.timestamp or call.created_at


def _metrics_of(call: Call) -> CallMetrics:
    """Read a call for the guardrails. One that fell back was failed by its arm's candidate."""
    if call.error or call.fell_back:
        return CallMetrics(
            failed=call.fell_back,
            abandoned=not call.fell_back,
            # A caller who gave up has waited at least this long.
            latency_ms=call.latency_ms,
        )
    return CallMetrics(
        failed=False,
        latency_ms=call.latency_ms,
        length=call.reply_length,
        tools=call.tools_called,
        cost=reported_amount(call.usage, "cost"),
    )
