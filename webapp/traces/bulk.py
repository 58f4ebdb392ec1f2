"""Tags, flags or deletes all the traces that match a filter, in a background job."""

import json
import uuid
from itertools import islice

from django.db import transaction
from django.db.models import QuerySet

from learning.errors import UserError
from learning.formats.native import LabelRecord
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.drafts import delete_traces, load_drafts, save_drafts
from webapp.traces.filters import TraceFilter
from webapp.traces.label_limits import check_label_size
from webapp.traces.labels import add_label
from webapp.traces.models import BulkAction, BulkJob, Label
from webapp.traces.search import matching_pks

_BATCH_SIZE = 100
_MAX_TAG_LENGTH = 200
_TAG_ACTIONS = (BulkAction.TAG, BulkAction.UNTAG)


@transaction.atomic
def start_bulk_action(
    *,
    project: Project,
    trace_filter: TraceFilter,
    newest_pk: int,
    action: BulkAction,
    text: str,
    token: uuid.UUID,
    actor: str,
) -> BulkJob:
    """Queue an action on the matching traces. Those that came after `newest_pk` are left alone.

    `token` stands for one showing of the page, which can be used for several actions.
    """
    text = storable_text(text).strip()
    if action in _TAG_ACTIONS and not 0 < len(text) <= _MAX_TAG_LENGTH:
        raise UserError(f"Give a tag of up to {_MAX_TAG_LENGTH} characters.")
    check_label_size({"note": text})

    project.lock()
    conditions = trace_filter.given()
    submission = json.dumps([action, text, conditions], sort_keys=True)
    job_token = uuid.uuid5(token, submission)
    while earlier := project.bulk_jobs.filter(token=job_token).first():
        if _still_holds(earlier):
            return earlier
        job_token = uuid.uuid5(job_token, "again")

    job = project.bulk_jobs.create(
        token=job_token,
        action=action,
        text=text,
        filter=conditions,
        author=actor,
        cursor=newest_pk + 1,
    )
    audit(project, actor, f"traces.{action}", text=text, filter=job.filter)
    job.send()
    return job


def _still_holds(job: BulkJob) -> bool:
    """Say whether asking for this job again would only repeat it, as a double click does."""
    later_jobs = job.project.bulk_jobs.filter(author=job.author, pk__gt=job.pk)
    if later_jobs.exists():
        return False
    if job.active:
        return True
    return job.state == State.DONE and not flags_of(job).filter(withdrawn=True).exists()


def flags_of(job: BulkJob) -> QuerySet[Label]:
    """Return the labels that a job has added, including those withdrawn since."""
    return Label.history.filter(project=job.project, external_id__startswith=f"{job.token.hex}-")


def run_bulk_action(job: BulkJob) -> None:
    """Act on the traces batch by batch, from the job's cursor down to the oldest."""
    trace_filter = TraceFilter.model_validate(job.filter)
    remaining = matching_pks(job.project, trace_filter, below=job.cursor)
    while pks := list(islice(remaining, _BATCH_SIZE)):
        with transaction.atomic():
            job.project.lock()
            job.done += len(pks)
            if not job.update_if_held(cursor=pks[-1], done=job.done):
                return
            _apply_action(job, pks)
    job.end(State.DONE)


def _apply_action(job: BulkJob, pks: list[int]) -> None:
    if job.action == BulkAction.DELETE:
        delete_traces(project=job.project, pks=pks)
    elif job.action in _TAG_ACTIONS:
        _change_tags(job, pks)
    else:
        _flag_traces(job, pks)


def _change_tags(job: BulkJob, pks: list[int]) -> None:
    drafts = load_drafts(job.project, pks)
    for draft in drafts:
        if job.action == BulkAction.TAG:
            tags = list(dict.fromkeys([*draft.record.tags, job.text]))
        else:
            tags = [tag for tag in draft.record.tags if tag != job.text]
        draft.record = draft.record.model_copy(update={"tags": tags})
    save_drafts(job.project, drafts)


def _flag_traces(job: BulkJob, pks: list[int]) -> None:
    traces = job.project.traces.filter(pk__in=pks).prefetch_related("calls")
    for trace in traces:
        fields = {
            "id": f"{job.token.hex}-{trace.pk}",
            "verdict": job.action,
            "note": job.text,
            "source": "reviewer",
            "author": job.author,
        }
        add_label(trace=trace, record=LabelRecord.model_validate(fields))
