"""Finds an end user's traces and sessions. It only reads."""

import json
from collections import defaultdict
from collections.abc import Collection, Set
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Min, Q, QuerySet, TextField
from django.db.models.functions import Cast

from webapp.projects.models import Project
from webapp.traces.end_users import users_in_record, users_named
from webapp.traces.models import Call, Original, Trace

_ROWS_PER_QUERY = 200
_VALUES_PER_QUERY = 10_000


class UserTraces(NamedTuple):
    """The traces that go when a user is erased, and the sessions that are theirs alone."""

    pks: set[int]
    sessions: set[str]


def json_spellings(text: str) -> set[str]:
    """Return each way in which a text is commonly written between JSON's quotes."""
    return {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}


def traces_naming(project: Project, ids: Set[str], since: datetime | None = None) -> set[int]:
    """Return the traces that name the user, in their `user_id` or in any call's metadata.

    With `since`, only those that have changed from then on are searched.
    """
    traces = project.traces.filter(changed_at__gte=since) if since else project.traces.all()
    pks = set()

    candidates = _with_metadata_text(traces).filter(Q(user_id__in=ids) | _metadata_has(ids))
    trace_rows = candidates.values_list("pk", "user_id", "metadata")
    for pk, user_id, metadata in trace_rows.iterator(_ROWS_PER_QUERY):
        if ids & users_named(user_id, metadata):
            pks.add(pk)

    calls = _with_metadata_text(Call.objects.filter(trace__in=traces)).filter(_metadata_has(ids))
    for pk, metadata in calls.order_by().values_list("trace", "metadata").iterator(_ROWS_PER_QUERY):
        if ids & users_named("", metadata):
            pks.add(pk)
    return pks


def _with_metadata_text(rows: "QuerySet[Any]") -> "QuerySet[Any]":
    with_text: QuerySet[Any] = rows.alias(metadata_text=Cast("metadata", TextField()))
    return with_text


def _metadata_has(ids: Set[str]) -> Q:
    """Return a quick condition that lets through all metadata that may name the user."""
    condition = Q()
    for user_id in ids:
        for spelling in json_spellings(user_id):
            condition |= Q(metadata_text__contains=spelling)
    return condition


def traces_sent_with(project: Project, ids: Set[str]) -> set[int]:
    """Return the traces whose first record names the user as it was sent. This reads them all."""
    by_trace = project.originals.exclude(trace=None).values("trace")
    first_pks = by_trace.annotate(first=Min("pk")).values("first")
    spellings = [spelling.encode() for user_id in ids for spelling in json_spellings(user_id)]
    pks = set()
    for original in Original.objects.filter(pk__in=first_pks).iterator(_ROWS_PER_QUERY):
        raw = original.raw
        may_name_user = any(spelling in raw.data for spelling in spellings)
        if may_name_user and original.trace_id and ids & users_in_record(raw):
            pks.add(original.trace_id)
    return pks


def with_their_sessions(
    project: Project, pks: Set[int], known_sessions: Collection[str] = ()
) -> UserTraces:
    """Add to a user's traces those in their sessions that name nobody.

    A session that another user shares, such as a constant default, is not theirs.
    """
    sessions = set(known_sessions)
    for traces in _traces_where(project, "pk", pks):
        sessions.update(traces.values_list("session_id", flat=True))
    sessions.discard("")

    shared_sessions = set()
    anonymous_pks = defaultdict[str, set[int]](set)
    for traces in _traces_where(project, "session_id", sessions):
        rows = traces.values_list("pk", "session_id", "user_id", "metadata")
        for pk, session, user_id, metadata in rows.iterator(_ROWS_PER_QUERY):
            if pk in pks:
                continue
            if users_named(user_id, metadata):
                shared_sessions.add(session)
            else:
                anonymous_pks[session].add(pk)

    found = UserTraces(pks=set(pks), sessions=sessions - shared_sessions)
    for session in found.sessions:
        found.pks.update(anonymous_pks[session])
    return found


def _traces_where(project: Project, field: str, values: Collection[Any]) -> list[QuerySet[Trace]]:
    """Return the traces with any of these values, in parts, since a query takes only so many."""
    ordered = sorted(values)
    return [
        project.traces.filter(**{f"{field}__in": ordered[start : start + _VALUES_PER_QUERY]})
        for start in range(0, len(ordered), _VALUES_PER_QUERY)
    ]
