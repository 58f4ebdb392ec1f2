"""Finds the traces that match a filter, in order of arrival.

Each condition has an index that lists its traces in that order. The conditions take turns to
propose traces for the others to check, so the rarest sets the pace, whatever a planner guesses.
"""

from collections.abc import Iterator
from itertools import cycle, islice

from learning.errors import UserError
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import SavedList
from webapp.traces.periods import pk_ranges_during
from webapp.traces.search_conditions import Condition, conditions_of

# How many traces a condition proposes in one turn. It doubles with each turn.
_FIRST_STRIDE = 64
_MAX_STRIDE = 2048
# A longer number may not fit a 64-bit column.
_MAX_CURSOR_DIGITS = 18


def require_saved_list(project: Project, trace_filter: TraceFilter | None) -> SavedList | None:
    """Return the list that the filter names, if it names one. Refuse a list that is gone."""
    if trace_filter is None or not trace_filter.saved_list:
        return None
    name = trace_filter.saved_list
    saved_list = project.saved_lists.defer("traces").filter(name=name).first()
    if saved_list is None:
        raise UserError(
            f"The list {name} no longer exists. A forecast's lists go when it is "
            "replaced, and only the latest runs keep theirs. For new ones, press Check first on "
            "the page of a new run."
        )
    return saved_list


def matching_pks(
    project: Project,
    trace_filter: TraceFilter,
    below: int | None = None,
    oldest_first: bool = False,
) -> Iterator[int]:
    """Yield the primary keys of the matching traces, newest first unless `oldest_first`.

    They are read as they are needed, and traces that arrive meanwhile are left out. With `below`,
    only smaller keys are given.
    """
    pks = project.traces.values_list("pk", flat=True)
    low = pks.order_by("pk").first() or 1
    high = pks.order_by("-pk").first() or 0
    if below is not None:
        high = min(high, below - 1)

    conditions = conditions_of(project, trace_filter)
    if trace_filter.has_period:
        pk_ranges = pk_ranges_during(project, trace_filter.since, trace_filter.until)
    else:
        pk_ranges = [range(low, high + 1)]
    if not oldest_first:
        pk_ranges.reverse()

    for pk_range in pk_ranges:
        yield from _intersect(
            conditions,
            low=max(low, pk_range.start),
            high=min(high, pk_range.stop - 1),
            descending=not oldest_first,
        )


def _intersect(
    conditions: list[Condition],
    *,
    low: int,
    high: int,
    descending: bool,
) -> Iterator[int]:
    """Yield the traces from `low` to `high` that meet all the conditions."""
    stride = _FIRST_STRIDE
    for proposer in cycle(conditions):
        if low > high:
            return
        proposed = proposer.propose(low=low, high=high, limit=stride, descending=descending)

        passing = proposed
        # The search terms are first in the list, and the slowest to check.
        for condition in reversed(conditions):
            already_met = condition is proposer and condition.proposals_match
            if passing and not already_met:
                passing = condition.check(passing)
        yield from sorted(set(passing), reverse=descending)

        if len(proposed) < stride:
            return
        if descending:
            high = proposed[-1] - 1
        else:
            low = proposed[-1] + 1
        stride = min(2 * stride, _MAX_STRIDE)


def matching_among(project: Project, trace_filter: TraceFilter, pks: list[int]) -> list[int]:
    """Return those of the project's traces `pks` that match, in ascending order."""
    for condition in conditions_of(project, trace_filter):
        if not pks:
            break
        pks = sorted(set(condition.check(pks)))
    return pks


def page_of(
    project: Project,
    trace_filter: TraceFilter,
    *,
    cursor: str,
    limit: int,
) -> tuple[list[int], str | None]:
    """Return one page of matching traces, newest first, and the next page's cursor if any."""
    below = None
    if cursor:
        if not cursor.isdecimal() or len(cursor) > _MAX_CURSOR_DIGITS:
            raise UserError("The cursor is not one that an earlier page gave.")
        below = int(cursor)
    require_saved_list(project, trace_filter)

    # One more is read, to learn whether there is a next page.
    pks = list(islice(matching_pks(project, trace_filter, below=below), limit + 1))
    page = pks[:limit]
    next_cursor = str(page[-1]) if len(pks) > limit else None
    return page, next_cursor
