"""Erases the records that belong to no trace, such as refused ones and judges' replies."""

import json
import re
from datetime import datetime

from django.db.models import Q

from learning.formats.entries import RawRecord
from learning.formats.otlp import raw_as_json
from learning.types.json_values import dump_json
from learning.types.records import DELETED
from webapp.core.jobs import State
from webapp.projects.models import Project
from webapp.releases.models import OfflineJob
from webapp.traces.models import Label
from webapp.training.models import schedule_of


def remove_older_records(project: Project, before: datetime) -> None:
    """Delete the old records that belong to no trace, and so did not go with one."""
    for rows in (
        Label.history.filter(project=project, trace=None),
        project.originals.filter(trace=None),
        project.contexts,
        project.refused,
        project.comparisons.filter(first_trace=None, second_trace=None),
        project.outcomes,
        project.judge_replies,
    ):
        rows.filter(created_at__lt=before).delete()


def _names_user(raw: RawRecord, ids: list[str]) -> bool:
    """Say whether a field about a user has one of the ids as its whole value.

    The record is searched as text, since it need not be valid JSON.
    """
    data = raw.data if raw.format == "json" else dump_json(raw_as_json(raw))
    json_escaped = [json.dumps(user_id)[1:-1] for user_id in ids]
    spellings = "|".join(re.escape(text) for text in ids + json_escaped)
    between = r"""(?:[\\"':,{\s]|value|stringValue|intValue)+"""
    named = rf"""(?i:user)[\w.]{{0,30}}[\\"']{between}(?:{spellings})(?:\\?["']|\s*[,}}])"""
    return bool(re.search(named.encode(), data))


def remove_records_of_user(project: Project, ids: list[str], sessions: list[str]) -> None:
    """Delete what may hold the user's data, and belongs to no trace."""
    contexts = project.contexts.filter(Q(user_id__in=ids) | Q(session_id__in=sessions))
    threads = tuple(contexts.values_list("thread", flat=True))
    for rows in (project.refused.all(), project.originals.filter(trace=None)):
        for row in rows.iterator(100):
            in_thread = getattr(row, "key", "").startswith(threads)
            if in_thread or (row.format and _names_user(row.raw, ids)):
                row.delete()
    # Files that wait for an import may hold anything. The sweep removes them with their rows.
    project.uploads.filter(Q(job=None) | Q(job__state=State.FAILED)).delete()
    contexts.delete()
    project.outcomes.filter(session_id__in=sessions).delete()
    # Judges quote what they read.
    for derived in (project.judge_replies, project.trials):
        derived.all().delete()
    # These have read the traces already, and begin again without them.
    for jobs in (
        OfflineJob.objects.filter(release__project=project),
        project.probes,
        project.suitechecks,
        project.prompttrials,
        project.optimisations,
        project.generationjobs,
        project.learning_curves,
    ):
        for job in jobs.filter(state=State.RUNNING):
            job.retry()
    _forget_in_filters(project, {*ids, *sessions})


def _forget_in_filters(project: Project, names: set[str]) -> None:
    """Blank the user's ids and sessions in each stored trace filter that searches for them."""
    for rows in (project.bulk_jobs, project.queues, project.rules, project.runs, project.forecasts):
        for pk, stored in list(rows.values_list("pk", "filter")):
            blanked = _filter_without(stored, names)
            if blanked != stored:
                rows.filter(pk=pk).update(filter=blanked)

    schedule = schedule_of(project)
    if stored := schedule.stored_timetable.get("filter"):
        schedule.stored_timetable["filter"] = _filter_without(stored, names)
        schedule.save(update_fields=["stored_timetable"])

    for entry in project.audit_log.filter(details__has_key="filter"):
        entry.details["filter"] = _filter_without(entry.details["filter"], names)
        entry.save(update_fields=["details"])


def _filter_without(stored: dict[str, object], names: set[str]) -> dict[str, object]:
    blanked = dict(stored)
    for field in ("q", "user", "session"):
        if stored.get(field) in names:
            blanked[field] = DELETED
    return blanked
