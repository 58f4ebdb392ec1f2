"""What feedback, reviewers or outcomes say about a unit's calls."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from pydantic import BaseModel, Field

from learning.formats.native import Name
from webapp.core.errors import Conflict
from webapp.projects.models import Project
from webapp.releases.models import Experiment, Unit
from webapp.review.models import fair_draws
from webapp.traces.models import Call, Label, Source, Verdict


@dataclass(frozen=True, order=True)
class Rating:
    at: datetime
    value: float


class OutcomeRecord(BaseModel):
    session_id: Name = Field(min_length=1)
    name: str = Field(min_length=1, max_length=60)
    value: float = Field(1, ge=0, le=1, description="True and false are 1 and 0.")


@transaction.atomic
def add_outcome(*, project: Project, record: OutcomeRecord) -> bool:
    """Whether it is new. It may arrive before its session's calls."""
    project.lock()
    key = {"name": record.name, "session_id": project.masker.text(record.session_id)[:200]}
    stored, new = project.outcomes.get_or_create(defaults={"value": record.value}, **key)
    if stored.value != record.value:
        raise Conflict(f"This session's outcome {record.name} is already {stored.value:g}.")
    return new


def _labels(experiment: Experiment) -> "QuerySet[Label]":
    rule = experiment.release.rule
    if rule.live_metric == "feedback":
        return Label.objects.filter(source=rule.live_source)
    draws = fair_draws(experiment.release.project, {"release": str(experiment.release.number)})
    drawn = Exists(draws.filter(trace=OuterRef("trace")))
    return Label.objects.filter(Q(at_random=True) | drawn, source=Source.REVIEWER)


def rated_calls(experiment: Experiment) -> "QuerySet[Call]":
    about = _labels(experiment).filter(trace=OuterRef("trace"))
    if experiment.release.rule.live_metric == "feedback":
        about = about.filter(Q(turn=OuterRef("turn")) | Q(turn=None))
    return experiment.calls().filter(Exists(about))


def of_units(
    experiment: Experiment, units: Sequence[Unit], calls: dict[str, list[Call]]
) -> dict[str, list[Rating]]:
    """In order of time.

    A rated call that its arm's candidate failed scores 0, whatever was said. An unrated one is left
    to the guardrail: where few calls are rated, a 0 for every failure would swamp the ratings.
    """
    rule = experiment.release.rule
    every = [call for own in calls.values() for call in own]
    window = timedelta(minutes=rule.window_minutes)
    found = {}
    said = defaultdict[Any, list[Any]](list)
    if rule.live_metric == "outcome":
        sessions = {vars(call)["session_id"] for call in every}
        for it in experiment.release.project.outcomes.filter(
            name=rule.outcome, session_id__in=sessions
        ):
            said[it.session_id].append(it)
    else:
        for label in _labels(experiment).filter(trace__in={call.trace_id for call in every}):
            said[label.trace_id].append(label)
    for unit in units:
        own = calls[unit.key]
        until = unit.first_at + window if window else None
        if rule.live_metric == "outcome":
            ratings = _by_outcome(own, said, until, rule.absent_outcome)
        elif rule.live_metric == "reviewers":
            ratings = _by_label(own, said, None, whole_counts=True)
        else:
            ratings = _by_label(own, said, until, whole_counts=False)
        found[unit.key] = sorted(ratings)
    return found


def _by_outcome(
    calls: list[Call], said: dict[Any, list[Any]], until: datetime | None, absent: float | None
) -> Iterator[Rating]:
    failed = {vars(call)["session_id"] for call in calls if call.fell_back}
    for session, call in {vars(call)["session_id"]: call for call in calls}.items():
        values = [it.value for it in said[session] if until is None or it.created_at <= until]
        value = values[0] if values else absent
        if session and value is not None:
            yield Rating(call.created_at, 0 if session in failed else value)


def _by_label(
    calls: list[Call], said: dict[Any, list[Any]], until: datetime | None, whole_counts: bool
) -> Iterator[Rating]:
    """The last word in the window holds, or with no window the first.

    A reviewer marks only the first wrong turn, so there any label is on the whole conversation.
    """
    for call in calls:
        labels = [it for it in said[call.trace_id] if whole_counts or it.turn in (None, call.turn)]
        labels = [
            label for label in labels if label.created_at >= (call.timestamp or call.created_at)
        ]
        labels = (
            [label for label in labels if label.created_at <= until][-1:] if until else labels[:1]
        )
        for label in labels:
            good = label.verdict == Verdict.GOOD and not call.fell_back
            yield Rating(label.created_at, float(good))
