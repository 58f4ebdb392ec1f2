"""Finds a filter's traces, in order of arrival.

Each condition has an index that lists its traces in that order. The conditions take turns to
propose traces for the others to check, so the rarest sets the pace, whatever a planner guesses.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Protocol

from django.db.models import Exists, OuterRef, QuerySet

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, SavedList
from webapp.traces.periods import keys_during
from webapp.traces.search_terms import facet, forms_of_words
from webapp.traces.verdicts import standing_by_trace

_FIRST_STRIDE = 64
_LONGEST_STRIDE = 2048


class _Condition(Protocol):
    def propose(self, low: int, high: int, limit: int, descending: bool) -> list[int]: ...
    def check(self, traces: list[int]) -> list[int]: ...


@dataclass(frozen=True)
class _Terms:
    project: int
    terms: database.Terms

    def propose(self, low: int, high: int, limit: int, descending: bool) -> list[int]:
        return database.having_terms(self.project, self.terms, low, high, limit, descending)

    def check(self, traces: list[int]) -> list[int]:
        return database.with_terms(self.terms, traces)


@dataclass(frozen=True)
class _Rows:
    rows: "QuerySet[Any]"
    column: str

    def propose(self, low: int, high: int, limit: int, descending: bool) -> list[int]:
        rows = self.rows.filter(**{f"{self.column}__gte": low, f"{self.column}__lte": high})
        ordered = rows.order_by(f"-{self.column}" if descending else self.column)
        return list(ordered.values_list(self.column, flat=True)[:limit])

    def check(self, traces: list[int]) -> list[int]:
        rows = self.rows.filter(**{f"{self.column}__in": traces}).order_by()
        return list(rows.values_list(self.column, flat=True))


@dataclass(frozen=True)
class _Standing(_Rows):
    """Traces with a verdict that has not been reversed. `rows` are the labels with that verdict."""

    rivals: "QuerySet[Label]"
    good: bool

    def check(self, traces: list[int]) -> list[int]:
        labels = self.rivals.filter(trace__in=traces).order_by()
        return [
            trace
            for trace, standing in standing_by_trace(labels).items()
            if any(label.good == self.good for label in standing)
        ]


@dataclass(frozen=True)
class _Listed:
    keys: list[int]
    """In ascending order."""

    def propose(self, low: int, high: int, limit: int, descending: bool) -> list[int]:
        keys = self.keys[bisect_left(self.keys, low) : bisect_right(self.keys, high)]
        return (keys[::-1] if descending else keys)[:limit]

    def check(self, traces: list[int]) -> list[int]:
        return list(set(traces).intersection(self.keys))


def require_saved_list(project: Project, wanted: TraceFilter | None) -> SavedList | None:
    """Return the list that the filter names, if it names one. Refuse a list that is gone."""
    if not (wanted and wanted.saved_list):
        return None
    found = project.saved_lists.defer("traces").filter(name=wanted.saved_list).first()
    if found is None:
        raise UserError(
            f"The list {wanted.saved_list} no longer exists. A forecast's lists go when it is "
            "replaced, and only the latest runs keep theirs. For new ones, press Check first on "
            "the page of a new run."
        )
    return found


def matching(
    project: Project, wanted: TraceFilter, below: int | None = None, oldest_first: bool = False
) -> Iterator[int]:
    """The primary keys, read as they are needed. Traces that come meanwhile are left out."""
    keys = project.traces.values_list("pk", flat=True)
    low = keys.order_by("pk").first() or 1
    high = keys.order_by("-pk").first() or 0
    high = high if below is None else min(high, below - 1)
    ranges = [range(low, high + 1)]
    conditions = _conditions(project, wanted)
    if wanted.since or wanted.until:
        ranges = keys_during(project, wanted.since, wanted.until)
    for some in ranges if oldest_first else reversed(ranges):
        yield from _between(
            conditions, max(low, some.start), min(high, some.stop - 1), oldest_first
        )


def _between(
    conditions: list[_Condition], low: int, high: int, oldest_first: bool
) -> Iterator[int]:
    stride = _FIRST_STRIDE
    for proposer in cycle(conditions):
        proposed = proposer.propose(low, high, stride, not oldest_first) if low <= high else []
        left = proposed
        # The terms are first in the list, and the slowest to check.
        for other in reversed(conditions):
            if left and (other is not proposer or isinstance(other, _Standing)):
                left = other.check(left)
        yield from sorted(set(left), reverse=not oldest_first)
        if len(proposed) < stride:
            return
        low, high = (proposed[-1] + 1, high) if oldest_first else (low, proposed[-1] - 1)
        stride = min(2 * stride, _LONGEST_STRIDE)


def among(project: Project, wanted: TraceFilter, pks: list[int]) -> list[int]:
    """Those of the project's traces `pks` that match."""
    for condition in _conditions(project, wanted):
        pks = pks and sorted(set(condition.check(pks)))
    return pks


def page_of(
    project: Project, wanted: TraceFilter, cursor: str, limit: int
) -> tuple[list[int], str | None]:
    """Newest first, with the next page's cursor."""
    if cursor and not (cursor.isdecimal() and len(cursor) < 19):
        raise UserError("The cursor is not one that an earlier page gave.")
    require_saved_list(project, wanted)
    found = list(islice(matching(project, wanted, int(cursor) if cursor else None), limit + 1))
    return found[:limit], str(found[limit - 1]) if len(found) > limit else None


def _conditions(project: Project, wanted: TraceFilter) -> list[_Condition]:
    conditions: list[_Condition] = []
    if terms := _terms(wanted):
        conditions.append(_Terms(project.pk, terms))
    labels = project.labels.filter(**_given(source=wanted.source))
    if wanted.label == "none":
        # With no word of the project, which would make SQLite read all its labels for each trace.
        own = Label.objects.filter(trace=OuterRef("pk"), **_given(source=wanted.source))
        unlabelled = project.traces.filter(~Exists(own))
        conditions.append(_Rows(unlabelled, "pk"))
    elif wanted.label in ("good", "bad"):
        rivals = Label.objects.filter(**_given(source=wanted.source))
        said = labels.filter(verdict=wanted.label)
        conditions.append(_Standing(said, "trace_id", rivals, good=wanted.label == "good"))
    elif wanted.label or wanted.source:
        conditions.append(_Rows(labels, "trace_id"))
    if wanted.score:
        bounds = _given(value__gte=wanted.score_min, value__lte=wanted.score_max)
        conditions.append(_Rows(project.scores.filter(name=wanted.score, **bounds), "trace_id"))
    period = _given(timestamp__gte=wanted.since, timestamp__lte=wanted.until)
    if wanted.saved_list:
        lists = project.saved_lists.filter(name=wanted.saved_list)
        conditions.append(_Listed(lists.values_list("traces", flat=True).first() or []))
    # A saved list can name traces that have been deleted.
    if period or wanted.saved_list or not conditions:
        conditions.append(_Rows(project.traces.filter(**period), "pk"))
    return conditions


def _given(**lookups: object) -> dict[str, object]:
    return {name: value for name, value in lookups.items() if value is not None}


def _terms(wanted: TraceFilter) -> database.Terms:
    said = forms_of_words(storable_text(wanted.q))
    if wanted.q.strip() and not said:
        # Signs and emoji are not indexed, so no trace has this term.
        said = [[facet("nothing", "")]]
    named = ("model", "adapter", "release", "user", "session")
    values = [(name, getattr(wanted, name)) for name in named]
    values += [("split", wanted.split), *(("tag", tag) for tag in wanted.tag)]
    values += [("metadata" if "=" in pair else "has", pair) for pair in wanted.metadata]
    return said + [[facet(kind, value)] for kind, value in values if value]
