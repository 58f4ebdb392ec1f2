"""One action on all of a filter's traces, done by a worker."""

import uuid
from itertools import islice

from django.db import transaction

from learning.errors import UserError
from learning.formats.native import LabelRecord
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.drafts import delete_traces, load_drafts, save_drafts
from webapp.traces.filters import TraceFilter
from webapp.traces.labels import add_label
from webapp.traces.models import BulkAction, BulkJob
from webapp.traces.search import matching

_AT_ONCE = 100


@transaction.atomic
def start_bulk_action(
    *,
    project: Project,
    wanted: TraceFilter,
    newest: int,
    action: BulkAction,
    text: str,
    token: uuid.UUID,
    actor: str,
) -> BulkJob:
    """Traces that came after `newest` are left alone."""
    text = storable_text(text).strip()
    if action in (BulkAction.TAG, BulkAction.UNTAG) and not 0 < len(text) <= 200:
        raise UserError("Give a tag of up to 200 characters.")
    fields = {"action": action, "text": text, "filter": wanted.given()}
    job, new = project.bulk_jobs.get_or_create(
        token=token, defaults=fields | {"author": actor, "cursor": newest + 1}
    )
    if new:
        audit(project, actor, f"traces.{action}", text=text, filter=job.filter)
        job.send()
    return job


def run_bulk_action(job: BulkJob) -> None:
    pks = matching(job.project, TraceFilter.model_validate(job.filter), below=job.cursor)
    while some := list(islice(pks, _AT_ONCE)):
        with transaction.atomic():
            job.project.lock()
            job.done += len(some)
            if not job.update_if_held(cursor=some[-1], done=job.done):
                return
            _act(job, some)
    job.end(State.DONE)


def _act(job: BulkJob, pks: list[int]) -> None:
    project = job.project
    if job.action == BulkAction.DELETE:
        delete_traces(project=project, pks=pks)
    elif job.action in (BulkAction.TAG, BulkAction.UNTAG):
        drafts = load_drafts(project, pks)
        for draft in drafts:
            tags = [tag for tag in draft.record.tags if tag != job.text]
            if job.action == BulkAction.TAG:
                tags = list(dict.fromkeys([*draft.record.tags, job.text]))
            draft.record = draft.record.model_copy(update={"tags": tags})
        save_drafts(project, drafts)
    else:
        said = {"verdict": job.action, "note": job.text, "source": "reviewer", "author": job.author}
        for trace in project.traces.filter(pk__in=pks).prefetch_related("calls"):
            label = LabelRecord.model_validate(said | {"id": f"{job.token.hex}-{trace.pk}"})
            add_label(trace=trace, record=label)
