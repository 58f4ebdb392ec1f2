"""Turns a filter into conditions, each of which has an index that lists its traces in order."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, Protocol

from django.db.models import Exists, OuterRef, QuerySet

from learning.types.json_values import storable_text
from learning.types.records import DELETED
from webapp.projects.models import Project
from webapp.traces.filters import NO_MODEL, TraceFilter
from webapp.traces.masking import pseudonyms_in, stored_spellings
from webapp.traces.models import Label
from webapp.traces.search_index import Terms, search_index
from webapp.traces.search_terms import facet_term, query_terms
from webapp.traces.verdicts import standing_by_trace

_MASKED_FACETS = ("user", "session", "tag", "has")


class Condition(Protocol):
    """One part of a filter. Traces are named by their primary keys."""

    @property
    def proposals_match(self) -> bool:
        """Say whether every trace that it proposes meets it, and so needs no check."""

    def propose(self, *, low: int, high: int, limit: int, descending: bool) -> list[int]:
        """Return the first `limit` traces from `low` to `high` that may meet the condition."""

    def check(self, pks: list[int]) -> list[int]:
        """Return those of the traces that meet the condition, in any order."""


@dataclass(frozen=True)
class _HasTerms:
    """The search index has these terms for the trace."""

    project_pk: int
    terms: Terms
    proposals_match = True

    def propose(self, *, low: int, high: int, limit: int, descending: bool) -> list[int]:
        return search_index().search(
            self.project_pk,
            self.terms,
            low=low,
            high=high,
            limit=limit,
            descending=descending,
        )

    def check(self, pks: list[int]) -> list[int]:
        return search_index().filter(self.terms, pks)


@dataclass(frozen=True)
class _HasRow:
    """One of the rows has the trace's primary key in `column`."""

    rows: "QuerySet[Any]"
    column: str
    proposals_match = True

    def propose(self, *, low: int, high: int, limit: int, descending: bool) -> list[int]:
        bounds = {f"{self.column}__gte": low, f"{self.column}__lte": high}
        ordering = f"-{self.column}" if descending else self.column
        rows = self.rows.filter(**bounds).order_by(ordering)
        return list(rows.values_list(self.column, flat=True)[:limit])

    def check(self, pks: list[int]) -> list[int]:
        rows = self.rows.filter(**{f"{self.column}__in": pks}).order_by()
        return list(rows.values_list(self.column, flat=True))


@dataclass(frozen=True)
class _HasStandingVerdict:
    """The trace has a label with this verdict that no other label overrules."""

    good: bool
    labels_with_verdict: _HasRow
    all_labels: "QuerySet[Label]"
    # It also proposes traces whose verdict has been overruled.
    proposals_match = False

    def propose(self, *, low: int, high: int, limit: int, descending: bool) -> list[int]:
        return self.labels_with_verdict.propose(
            low=low,
            high=high,
            limit=limit,
            descending=descending,
        )

    def check(self, pks: list[int]) -> list[int]:
        labels = self.all_labels.filter(trace__in=pks).order_by()
        return [
            pk
            for pk, standing in standing_by_trace(labels).items()
            if any(label.good == self.good for label in standing)
        ]


@dataclass(frozen=True)
class _IsListed:
    """The trace is in a saved list."""

    ascending_pks: list[int]
    proposals_match = True

    def propose(self, *, low: int, high: int, limit: int, descending: bool) -> list[int]:
        start = bisect_left(self.ascending_pks, low)
        stop = bisect_right(self.ascending_pks, high)
        pks = self.ascending_pks[start:stop]
        if descending:
            pks.reverse()
        return pks[:limit]

    def check(self, pks: list[int]) -> list[int]:
        return list(set(pks).intersection(self.ascending_pks))


def conditions_of(project: Project, trace_filter: TraceFilter) -> list[Condition]:
    """Return a filter's conditions. There is at least one, and that on search terms is first."""
    conditions: list[Condition] = []

    terms = _search_terms(project, trace_filter)
    if terms:
        conditions.append(_HasTerms(project.pk, terms))

    if trace_filter.model == NO_MODEL:
        conditions.append(_HasRow(project.traces.filter(model=""), "pk"))

    if trace_filter.label or trace_filter.source:
        conditions.append(_label_condition(project, trace_filter))

    if trace_filter.score:
        conditions.append(_score_condition(project, trace_filter))

    if trace_filter.saved_list:
        saved_lists = project.saved_lists.filter(name=trace_filter.saved_list)
        listed_pks = saved_lists.values_list("traces", flat=True).first()
        conditions.append(_IsListed(listed_pks or []))

    # A saved list can name traces that have been deleted, so it needs the table of traces too.
    if trace_filter.has_period or trace_filter.saved_list or not conditions:
        conditions.append(_period_condition(project, trace_filter))
    return conditions


def _search_terms(project: Project, trace_filter: TraceFilter) -> Terms:
    terms = _word_terms(project, storable_text(trace_filter.q))
    if trace_filter.q == DELETED or (trace_filter.q.strip() and not terms):
        # The query was erased, or is all signs, which are not indexed. No trace has this term.
        terms.append([facet_term("nothing", "")])

    facets = [
        ("model", "" if trace_filter.model == NO_MODEL else trace_filter.model),
        ("adapter", trace_filter.adapter),
        ("release", trace_filter.release),
        ("user", trace_filter.user),
        ("session", trace_filter.session),
        ("split", trace_filter.split),
    ]
    for tag in trace_filter.tag:
        facets.append(("tag", tag))
    for key_or_pair in trace_filter.metadata:
        kind = "metadata" if "=" in key_or_pair else "has"
        facets.append((kind, key_or_pair))

    for kind, value in facets:
        if value:
            spellings = _facet_spellings(project, kind, value)
            terms.append([facet_term(kind, spelling) for spelling in spellings])
    return terms


def _word_terms(project: Project, query: str) -> Terms:
    """Return a query's terms. A pseudonym can stand in for each word of the value that it hides."""
    terms = query_terms(query)
    stand_ins: Terms = [[] for _ in terms]
    for value, pseudonym in pseudonyms_in(project, query):
        # The other word of a pseudonym is its kind, which all of that kind have.
        _, _, letters = pseudonym.strip("[]").partition("-")
        value_terms = query_terms(value)
        for position, inflections in enumerate(terms):
            if inflections in value_terms:
                stand_ins[position].append(letters)
    return [inflections + others for inflections, others in zip(terms, stand_ins, strict=True)]


def _facet_spellings(project: Project, kind: str, value: str) -> list[str]:
    """Return a condition's value as it was given, and as masking may have stored it."""
    if kind == "metadata":
        key, _, text = value.partition("=")
        # As in masking, it is `phone` that says what `phone.value` holds.
        field = key.removesuffix(".value")
        return [f"{key}={spelling}" for spelling in stored_spellings(project, text, field)]
    if kind in _MASKED_FACETS:
        return stored_spellings(project, value)
    return [value]


def _label_condition(project: Project, trace_filter: TraceFilter) -> Condition:
    # This does not name the project, which would make SQLite read all its labels for each trace.
    labels = Label.objects.all()
    if trace_filter.source:
        labels = labels.filter(source=trace_filter.source)
    project_labels = labels.filter(project=project)

    if trace_filter.label == "none":
        has_label = Exists(labels.filter(trace=OuterRef("pk")))
        return _HasRow(project.traces.filter(~has_label), "pk")
    if trace_filter.label in ("good", "bad"):
        with_verdict = project_labels.filter(verdict=trace_filter.label)
        return _HasStandingVerdict(
            good=trace_filter.label == "good",
            labels_with_verdict=_HasRow(with_verdict, "trace_id"),
            all_labels=labels,
        )
    return _HasRow(project_labels, "trace_id")


def _score_condition(project: Project, trace_filter: TraceFilter) -> Condition:
    scores = project.scores.filter(name=trace_filter.score)
    if trace_filter.score_min is not None:
        scores = scores.filter(value__gte=trace_filter.score_min)
    if trace_filter.score_max is not None:
        scores = scores.filter(value__lte=trace_filter.score_max)
    return _HasRow(scores, "trace_id")


def _period_condition(project: Project, trace_filter: TraceFilter) -> Condition:
    traces = project.traces.all()
    if trace_filter.since:
        traces = traces.filter(timestamp__gte=trace_filter.since)
    if trace_filter.until:
        traces = traces.filter(timestamp__lte=trace_filter.until)
    return _HasRow(traces, "pk")
