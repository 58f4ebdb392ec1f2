"""What feedback, reviewers or outcomes say about a unit's calls.

A rated call that its arm's candidate failed scores 0, whatever was said about the fallback's reply.
An unrated one is left to the guardrail: where few calls are rated, a 0 for every failure would
swamp the ratings.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Exists, OuterRef, Q, QuerySet

from webapp.releases.models import Experiment, Outcome, Unit
from webapp.review.models import fair_draws
from webapp.traces.models import Call, Label, Source, Verdict


@dataclass(frozen=True, order=True)
class Rating:
    """A value in [0, 1] for a call or a session. Ratings sort by time."""

    at: datetime
    value: float


def rated_calls(experiment: Experiment) -> "QuerySet[Call]":
    """Return the experiment's calls that have a label which counts for its metric."""
    labels = _counted_labels(experiment).filter(trace=OuterRef("trace"))
    if experiment.release.rule.live_metric == "feedback":
        labels = labels.filter(Q(turn=OuterRef("turn")) | Q(turn=None))
    return experiment.calls().filter(Exists(labels))


def ratings_by_unit(
    experiment: Experiment,
    units: Sequence[Unit],
    calls: dict[str, list[Call]],
) -> dict[str, list[Rating]]:
    """Return each unit's ratings in order of time. `calls` is from `units.calls_by_unit`."""
    rule = experiment.release.rule
    all_calls = [call for unit_calls in calls.values() for call in unit_calls]

    def deadline(unit: Unit) -> datetime | None:
        return unit.first_at + rule.window if rule.window else None

    ratings = {}
    if rule.live_metric == "outcome":
        outcomes = _outcomes_by_session(experiment, all_calls)
        for unit in units:
            ratings[unit.key] = sorted(
                _outcome_ratings(calls[unit.key], outcomes, deadline(unit), rule.absent_outcome),
            )
        return ratings

    labels = _labels_by_trace(experiment, all_calls)
    by_reviewers = rule.live_metric == "reviewers"
    for unit in units:
        until = None if by_reviewers else deadline(unit)
        ratings[unit.key] = sorted(
            _label_ratings(calls[unit.key], labels, until, any_turn_counts=by_reviewers),
        )
    return ratings


def _counted_labels(experiment: Experiment) -> "QuerySet[Label]":
    """Return the declared source's feedback, or else reviewers' labels on random draws."""
    release = experiment.release
    if release.rule.live_metric == "feedback":
        return Label.objects.filter(source=release.rule.live_source)
    draws = fair_draws(release.project, {"release": str(release.number)})
    was_drawn = Exists(draws.filter(trace=OuterRef("trace")))
    return Label.objects.filter(Q(at_random=True) | was_drawn, source=Source.REVIEWER)


def _labels_by_trace(experiment: Experiment, calls: list[Call]) -> dict[int | None, list[Label]]:
    trace_ids = {call.trace_id for call in calls}
    by_trace = defaultdict[int | None, list[Label]](list)
    for label in _counted_labels(experiment).filter(trace__in=trace_ids):
        by_trace[label.trace_id].append(label)
    return by_trace


def _label_ratings(
    calls: list[Call],
    labels_by_trace: dict[int | None, list[Label]],
    until: datetime | None,
    any_turn_counts: bool,
) -> Iterator[Rating]:
    """Rate each call by its last label before `until` or, with no deadline, by its first.

    A reviewer marks only the first wrong turn, so with `any_turn_counts` a label on one turn
    stands for the whole conversation.
    """
    for call in calls:
        called_at = call.timestamp or call.created_at
        labels = [
            label for label in labels_by_trace[call.trace_id] if label.created_at >= called_at
        ]
        if not any_turn_counts:
            labels = [label for label in labels if label.turn in (None, call.turn)]
        if until:
            labels = [label for label in labels if label.created_at <= until]
        if not labels:
            continue

        deciding = labels[-1] if until else labels[0]
        is_good = deciding.verdict == Verdict.GOOD and not call.fell_back
        yield Rating(deciding.created_at, 1.0 if is_good else 0.0)


def _outcomes_by_session(experiment: Experiment, calls: list[Call]) -> dict[str, Outcome]:
    release = experiment.release
    outcomes = release.project.outcomes.filter(
        name=release.rule.outcome,
        session_id__in={_session_of(call) for call in calls},
    )
    return {outcome.session_id: outcome for outcome in outcomes}


def _outcome_ratings(
    calls: list[Call],
    outcomes: dict[str, Outcome],
    until: datetime | None,
    value_if_absent: float | None,
) -> Iterator[Rating]:
    """Rate each session by its outcome, if that arrived before `until`."""
    failed_sessions = {_session_of(call) for call in calls if call.fell_back}
    last_call_by_session = {_session_of(call): call for call in calls}
    for session, last_call in last_call_by_session.items():
        outcome = outcomes.get(session)
        value = value_if_absent
        if outcome and (until is None or outcome.created_at <= until):
            value = outcome.value
        if session and value is not None:
            yield Rating(last_call.created_at, 0 if session in failed_sessions else value)


def _session_of(call: Call) -> str:
    """Read the annotation that `units.calls_by_unit` adds."""
    session_id: str = vars(call)["session_id"]
    return session_id
