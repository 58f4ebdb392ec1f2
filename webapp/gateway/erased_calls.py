"""Keeps out the calls that were still in a spool when their user was erased."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from django.db import transaction
from django.db.models import F

from learning.formats.entries import Entry, RefusedEntry, TraceEntry
from webapp.projects.models import ErasedUser, Project
from webapp.traces.end_users import users_in_record
from webapp.traces.models import Label
from webapp.traces.sqlite_log import empty_log

_Header = dict[str, Any]


def without_erased_calls(
    project: Project, entries: list[Entry], headers: Mapping[Entry, _Header]
) -> list[Entry]:
    """Return the calls that may be stored. `headers` has each one's header from the spool.

    Store them in the same transaction. Each is then either left out here, or found by the erasure.
    """
    project.lock_shared()
    earliest = min(_started_at(headers[entry]) for entry in entries)
    for user in project.erased_users.filter(erased_at__gte=earliest):
        erased = {entry for entry in entries if _is_call_of(user, entry, headers[entry])}
        if not erased:
            continue
        entries = [entry for entry in entries if entry not in erased]
        project.erased_users.filter(pk=user.pk).update(late_calls=F("late_calls") + len(erased))

        # Feedback may have come ahead of its call.
        call_ids = [headers[entry]["call"]["id"] for entry in erased]
        early_labels = Label.history.filter(project=project, trace=None, target__in=call_ids)
        deleted, _ = early_labels.delete()
        if deleted:
            transaction.on_commit(empty_log, robust=True)
    return entries


def _started_at(header: _Header) -> datetime:
    return datetime.fromtimestamp(header["call"].get("timestamp", 0), UTC)


def _is_call_of(user: ErasedUser, entry: Entry, header: _Header) -> bool:
    """Say whether the call is the user's, and began before they were erased."""
    if _started_at(header) > user.erased_at:
        return False

    user_ids: set[str] = set()
    if isinstance(entry, TraceEntry | RefusedEntry) and entry.raw:
        user_ids = users_in_record(entry.raw)
    if user_ids:
        return any(user.project.user_key(user_id) in user.user_keys for user_id in user_ids)
    return user.project.user_key(header.get("session", "")) in user.session_keys
