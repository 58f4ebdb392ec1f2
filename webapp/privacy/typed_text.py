"""Blanks an end user in what the team has typed: filters, notes, names, and their audit entries."""

from collections.abc import Set
from functools import partial
from typing import Any

from learning.formats.personal_data import PATTERNS, find_personal_data
from learning.types.records import DELETED
from webapp.privacy.inventory import Inventory
from webapp.privacy.mentions import Mentions
from webapp.privacy.short_writes import rewrite, short_write
from webapp.projects.models import Project
from webapp.traces.end_users import users_named
from webapp.traces.filters import TraceFilter
from webapp.traces.search import matching_among, matching_pks
from webapp.training.models import Schedule

_TEXT_CONDITIONS = ("q", "user", "session")
_LIST_CONDITIONS = ("tag", "metadata")
# The details of an audit entry that are free text. The others name members, models and the like.
_FREE_TEXT_DETAILS = ("text", "file", "name", "reason", "trace")


class _FilterBlanker:
    """Blanks the values in stored filters that are about one user."""

    def __init__(self, project: Project, mentions: Mentions, sessions: Set[str], pks: Set[int]):
        self._project = project
        self._mentions = mentions
        self._sessions = sessions
        self._pks = pks
        self._finds_only_theirs_cache: dict[tuple[str, str], bool] = {}

    def blank(self, stored: dict[str, Any], *, is_in_use: bool) -> dict[str, Any]:
        """Return a filter without the user. A blanked value matches no trace."""

        def blank_value(field: str, value: str) -> str:
            if not value or value == DELETED:
                return value
            # A tag that only their traces have so far may well be meant for later customers too.
            may_be_general = is_in_use and field in _LIST_CONDITIONS
            is_theirs = self._names_user(field, value) or (
                not may_be_general and self._finds_only_theirs(field, value)
            )
            return DELETED if is_theirs else value

        blanked = dict(stored)
        for field in stored.keys() & _TEXT_CONDITIONS:
            blanked[field] = blank_value(field, stored[field])
        for field in stored.keys() & _LIST_CONDITIONS:
            blanked[field] = [blank_value(field, value) for value in stored[field]]
        return blanked

    def _names_user(self, field: str, value: str) -> bool:
        """Say whether a value has their id, their session, or personal data from their traces."""
        if self._mentions.in_prose(value) or value in self._sessions:
            return True
        key, _, metadata_value = value.partition("=")
        if self._mentions.ids & users_named("", {key: metadata_value}):
            return True

        personal_data = [match[0] for kind in PATTERNS for match in find_personal_data(kind, value)]
        if not personal_data:
            return False
        searches = [_condition(field, value), *(_condition("q", text) for text in personal_data)]
        return any(matching_among(self._project, search, list(self._pks)) for search in searches)

    def _finds_only_theirs(self, field: str, value: str) -> bool:
        """Say whether a value finds some of the user's traces, and nobody else's."""
        if (field, value) not in self._finds_only_theirs_cache:
            only_theirs = False
            for pk in matching_pks(self._project, _condition(field, value)):
                only_theirs = pk in self._pks
                if not only_theirs:
                    break
            self._finds_only_theirs_cache[field, value] = only_theirs
        return self._finds_only_theirs_cache[field, value]


def _condition(field: str, value: str) -> TraceFilter:
    return TraceFilter().model_copy(update={field: [value] if field in _LIST_CONDITIONS else value})


def blank_typed_text(
    project: Project, mentions: Mentions, sessions: Set[str], inventory: Inventory
) -> None:
    """Blank the user in filters, names and the audit log. Their traces must still be stored."""
    filters = _FilterBlanker(project, mentions, sessions, inventory.pks)
    blank_past_filter = partial(filters.blank, is_in_use=False)
    blank_filter_in_use = partial(filters.blank, is_in_use=True)

    def blank_timetable(timetable: dict[str, Any]) -> dict[str, Any]:
        if not timetable.get("filter"):
            return timetable
        return timetable | {"filter": blank_filter_in_use(timetable["filter"])}

    def blank_details(details: dict[str, Any]) -> dict[str, Any]:
        blanked = dict(details)
        for name in details.keys() & _FREE_TEXT_DETAILS:
            blanked[name] = mentions.blank(details[name])
        if details.get("trace") in inventory.trace_ids:
            blanked["trace"] = DELETED
        if details.get("filter"):
            blanked["filter"] = blank_past_filter(details["filter"])
        return blanked

    for past_jobs in (project.bulk_jobs, project.runs, project.forecasts):
        rewrite(project, past_jobs.all(), "filter", blank_past_filter)
    for in_use in (project.queues, project.rules):
        rewrite(project, in_use.all(), "filter", blank_filter_in_use)
    rewrite(project, Schedule.objects.filter(project=project), "stored_timetable", blank_timetable)
    rewrite(project, project.audit_log.all(), "details", blank_details)

    rewrite(project, project.bulk_jobs.all(), "text", mentions.blank)
    for rows, field in ((project.uploads, "name"), (project.refused, "via")):
        rewrite(project, rows.all(), field, partial(_blank_name, mentions))
    for pk, name in list(project.queues.values_list("pk", "name")):
        if mentions.blank(name) != name:
            with short_write(project):
                # Open queues must differ in their names.
                project.queues.filter(pk=pk).update(name=f"{DELETED} {pk}")


def _blank_name(mentions: Mentions, name: str) -> str:
    """Blank a name whole, since one with `DELETED` inside might not fit its column."""
    return name if mentions.blank(name) == name else DELETED
