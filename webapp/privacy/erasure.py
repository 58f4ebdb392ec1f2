"""Carries out an erasure.

Each step can be repeated, so a killed job only goes on. Traces are what everything else is found
by, so they are deleted after it. No step holds the write lock for long: see `short_writes`.
"""

from contextlib import suppress
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from webapp.core.jobs import JobLost, State
from webapp.datasets.models import Proposal
from webapp.gateway.recorder import store_spooled
from webapp.privacy import copies, judges, other_records, problems, training_data, uploads
from webapp.privacy.actions import traces_older_than
from webapp.privacy.inventory import Inventory, take_inventory
from webapp.privacy.mentions import Mentions
from webapp.privacy.models import Erasure
from webapp.privacy.short_writes import short_write
from webapp.privacy.sqlite_file import merge_search_index, vacuum_if_small
from webapp.privacy.typed_text import blank_typed_text
from webapp.privacy.user_traces import traces_naming, traces_sent_with, with_their_sessions
from webapp.projects.actions import audit
from webapp.traces.drafts import delete_traces
from webapp.traces.models import Trace
from webapp.traces.sqlite_log import empty_log
from webapp.training.tasks import clean_up_after_runs

_PROGRESS_FIELDS = (
    "subject",
    "traces",
    "checks",
    "records",
    "uploads",
    "adapters",
    "cancelled_run",
)


def run_erasure(job: Erasure) -> None:
    """Erase what the job names. If it has to wait, it is queued, and the sweep sends it again."""
    with suppress(JobLost):
        if job.before:
            _expire(job, job.before)
        elif _erase_user(job):
            job.end(State.DONE)
        else:
            job.update_if_held(state=State.QUEUED)


def _save_progress(job: Erasure) -> None:
    if not job.update_if_held(**{name: getattr(job, name) for name in _PROGRESS_FIELDS}):
        raise JobLost


def _expire(job: Erasure, before: datetime) -> None:
    project = job.project
    pks = list(traces_older_than(project, before).values_list("pk", flat=True))
    _erase_traces(job, take_inventory(project, pks, of_user=False))
    _save_progress(job)
    problems.forget_emptied_names(project)
    other_records.remove_older_records(project, before)
    with transaction.atomic():
        if job.end(State.DONE) and job.traces:
            audit(project, job.author, "traces.expire", traces=job.traces, checks=job.checks)


def _erase_user(job: Erasure) -> bool:
    """Erase the job's user. Return False to wait, for an import or for a long read of SQLite."""
    # An earlier attempt may have come as far as forgetting who the user is.
    if job.subject:
        mentions = Mentions(job.subject["ids"])
        their_uploads = uploads.uploads_holding(job.project, mentions)
        if not uploads.finish_imports(their_uploads):
            return False
        job.uploads += uploads.delete_uploads(job.project, their_uploads)
        _erase_stored_data(job, mentions)
        _forget_in_failed_jobs(job, mentions)
        job.subject = {}
        _save_progress(job)

    merge_search_index(job.project)
    vacuum_if_small()
    return empty_log()


def _forget_in_failed_jobs(job: Erasure, mentions: Mentions) -> None:
    """Clear the ids that earlier, failed erasures of the same user have kept for a retry."""
    for failed in job.project.erasures.filter(state=State.FAILED):
        if mentions.ids.intersection(failed.subject.get("ids", [])):
            failed.subject = {}
            failed.save(update_fields=["subject"])


def _erase_stored_data(job: Erasure, mentions: Mentions) -> None:
    project = job.project
    store_spooled()
    started = timezone.now()
    _keep_out_spooled_calls(job, started)
    named_pks = traces_naming(project, mentions.ids) | traces_sent_with(project, mentions.ids)
    _erase_traces_of_user(job, mentions, named_pks, started)

    # A record that arrived meanwhile may have been joined with an earlier one into a new trace.
    if named_pks := traces_naming(project, mentions.ids, since=started):
        _erase_traces_of_user(job, mentions, named_pks, started)

    problems.forget_names(project, mentions)
    training_data.note_prompts_naming(job, mentions)
    copies.blank_mentions(project, mentions)
    other_records.remove_judge_replies(project)
    # A run that has ended keeps its tasks in files until this is done.
    clean_up_after_runs()


def _keep_out_spooled_calls(job: Erasure, started: datetime) -> None:
    """Leave the keys by which the gateway knows the user's calls that are still in a spool."""
    project = job.project
    fields = {
        "erased_at": started,
        "user_keys": [project.user_key(user_id) for user_id in job.subject["ids"]],
        "session_keys": [project.user_key(name) for name in job.subject.get("sessions", [])],
    }
    with short_write(project):
        if job.erased_user_id:
            project.erased_users.filter(pk=job.erased_user_id).update(**fields)
        else:
            job.erased_user = project.erased_users.create(**fields)
            job.update_if_held(erased_user=job.erased_user)
        _save_progress(job)


def _erase_traces_of_user(
    job: Erasure, mentions: Mentions, named_pks: set[int], started: datetime
) -> None:
    project = job.project
    # The sessions are saved, since a second attempt could not find them from deleted traces.
    sessions = with_their_sessions(project, named_pks, job.subject.get("sessions", [])).sessions
    job.subject["sessions"] = sorted(sessions)
    _keep_out_spooled_calls(job, started)
    # They are read again, for the calls that were stored before their sessions were kept out.
    pks = with_their_sessions(project, named_pks, sessions).pks
    inventory = take_inventory(project, pks, of_user=True)

    # The user's traces may be gone already, so adapters are also found by the user's key.
    user_keys = {project.user_key(user_id) for user_id in mentions.ids}
    training_data.note_affected_adapters(job, inventory.task_ids | user_keys)
    job.records += other_records.remove_records_of_user(project, mentions, sessions, inventory)
    _save_progress(job)
    other_records.replace_decided_prompts(project, inventory)
    blank_typed_text(project, mentions, sessions, inventory)
    _erase_traces(job, inventory)


def _erase_traces(job: Erasure, inventory: Inventory) -> None:
    """Delete the traces a batch at a time, with all that was made from them."""
    if not inventory.batches:
        return
    project = job.project
    version_pks = judges.rubric_versions_showing(project, inventory.trace_ids)

    _remove_what_was_made(job, inventory, version_pks)
    for batch in inventory.batches:
        with short_write(project):
            # A proposal's reason quotes the passing trace that its failure was compared with.
            compared = Proposal.objects.filter(passing__in=batch)
            compared.update(stale_at=timezone.now(), was_compared=False, turn=None, reason="")
            job.traces += Trace.objects.filter(pk__in=batch).count()
            delete_traces(project=project, pks=batch)
            _save_progress(job)
    if not job.before:
        other_records.restart_readers(project)
    # More may have been made while the traces were being deleted.
    _remove_what_was_made(job, inventory, version_pks)


def _remove_what_was_made(job: Erasure, inventory: Inventory, version_pks: list[int]) -> None:
    project = job.project
    if not job.before:
        training_data.cancel_affected_runs(job, inventory.task_ids)
        training_data.note_affected_adapters(job, inventory.task_ids)
        # Some trace expires every hour, so retention would leave no judge's reason standing.
        judges.blank_reasons(project, inventory, version_pks)
    judges.remove_examples(project, inventory.trace_ids)
    problems.remove_drafts(project, inventory.trace_ids)
    job.checks += copies.remove_copies(project, inventory.trace_ids)
    _save_progress(job)
