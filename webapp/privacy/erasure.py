"""Carries out an erasure. Each step can be repeated, so a killed job only goes on."""

import json
import re
import shutil
from collections.abc import Collection
from datetime import datetime
from itertools import islice

from django.db import transaction
from django.db.models import Q, QuerySet

from learning.formats.entries import Raw
from learning.formats.otlp import raw_as_json
from learning.types.json_values import dump_json
from webapp.core.jobs import ACTIVE, State
from webapp.datasets.leakage import task_ids_in
from webapp.gateway.recorder import store_spooled
from webapp.privacy import copies
from webapp.privacy.models import Erasure
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.prompts.models import learnt_by_prompt
from webapp.releases.models import OfflineJob
from webapp.traces.drafts import delete_traces
from webapp.traces.lookups import names_of
from webapp.traces.models import Label, Trace
from webapp.traces.records import record_of
from webapp.training.models import Run, schedule_of

_AT_ONCE = 200
_TASK_ID = re.compile(r'"([0-9a-f]{32})"')


def sessions_of(project: Project, ids: Collection[str]) -> set[str]:
    """Not a session that other users have too, such as a constant default."""
    own = project.traces.filter(user_id__in=ids).exclude(session_id="").values("session_id")
    others = project.traces.filter(session_id__in=own).exclude(user_id__in=[*ids, ""])
    shared = set(others.values_list("session_id", flat=True).distinct())
    return set(own.values_list("session_id", flat=True)) - shared


def traces_of(project: Project, ids: Collection[str], sessions: Collection[str]) -> QuerySet[Trace]:
    return project.traces.filter(Q(user_id__in=ids) | Q(user_id="", session_id__in=sessions))


def run_erasure(job: Erasure) -> None:
    project = job.project
    learnt = dict[str, set[str]]()
    if job.before:
        doomed = project.traces.filter(Q(timestamp__lt=job.before) | Q(changed_at__lt=job.before))
    else:
        store_spooled()
        job.subject.setdefault("sessions", sorted(sessions_of(project, job.subject["ids"])))
        job.update_if_held(subject=job.subject)
        doomed = traces_of(project, job.subject["ids"], job.subject["sessions"])
        learnt = _learnt_by_candidate(project)
        # Their traces may be gone already.
        _note_adapters(job, {*map(project.user_key, job.subject["ids"])}, learnt)
    copied = copies.copied_ids(project)
    gone = set[str]()
    pks = iter(list(doomed.values_list("pk", flat=True)))
    while some := list(islice(pks, _AT_ONCE)):
        with transaction.atomic():
            project.lock()
            traces = list(project.traces.filter(pk__in=some).prefetch_related("calls"))
            names = {name for trace in traces for name in names_of(record_of(trace))}
            if not job.before:
                _note_training(job, task_ids_in(project, traces), learnt)
            if names & copied:
                job.checks += copies.remove_copies(project, names & copied)
            delete_traces(project=project, pks=some)
            gone |= names
            job.traces += len(traces)
            done = ("traces", "checks", "adapters", "cancelled_run")
            if not job.update_if_held(**{name: getattr(job, name) for name in done}):
                transaction.set_rollback(True)
                return
    _finish(job, gone)


def _learnt_by_candidate(project: Project) -> dict[str, set[str]]:
    """Task ids and user keys, with those of the adapter's ancestors and of an optimised prompt."""
    adapters = project.adapters.order_by("pk")
    own = {
        adapter.pk: (adapter.parent_id, {*adapter.task_ids, *adapter.user_keys})
        for adapter in adapters
    }
    for parent, tasks in own.values():
        tasks |= own[parent][1] if parent else set()
    trained = project.candidates.exclude(adapter=None).values_list("name", "adapter")
    learnt = {name: own[adapter][1] for name, adapter in trained if adapter in own}
    for candidate in project.candidates.exclude(system_prompt=""):
        learnt[candidate.name] = learnt.get(candidate.name, set()) | learnt_by_prompt(candidate)
    return learnt


def _note_adapters(job: Erasure, theirs: set[str], learnt: dict[str, set[str]]) -> None:
    job.adapters = [name for name, own in learnt.items() if own & theirs or name in job.adapters]


def _note_training(job: Erasure, tasks: set[str], learnt: dict[str, set[str]]) -> None:
    _note_adapters(job, tasks, learnt)
    for run in job.project.runs.filter(state__in=ACTIVE):
        if _may_hold(run, tasks):
            run.cancel()
            audit(job.project, job.author, "run.cancel", run=run.number)
            shutil.rmtree(run.folder, ignore_errors=True)
            job.cancelled_run = run.number


def _may_hold(run: Run, tasks: set[str]) -> bool:
    # The second is where a run that an older release paused has its tasks.
    for file in (run.datasets_file, run.folder / "material.json"):
        if file.exists():
            with file.open(encoding="utf-8") as lines:
                return any(not tasks.isdisjoint(_TASK_ID.findall(line)) for line in lines)
    return run.state == State.RUNNING


@transaction.atomic
def _finish(job: Erasure, gone: set[str]) -> None:
    project = job.project
    project.lock()
    if job.before:
        _remove_older(project, job.before)
    else:
        _remove_loose_ends(project, job.subject["ids"], job.subject["sessions"])
    if job.traces:
        # Copies that were made meanwhile.
        job.checks += copies.remove_copies(project, gone & copies.copied_ids(project))
        copies.blank_probe_examples(project)
        project.rollout_groups.filter(trace_id="").delete()
        # These borrow from any conversation.
        for made in (project.fidelity_checks, project.playground_episodes):
            made.all().delete()
    if not job.end(State.DONE, subject={}, checks=job.checks, adapters=job.adapters):
        transaction.set_rollback(True)
    elif job.before and job.traces:
        audit(project, job.author, "traces.expire", traces=job.traces, checks=job.checks)


def _remove_older(project: Project, before: datetime) -> None:
    early_labels = Label.history.filter(project=project, trace=None)
    loose = (early_labels, project.originals.filter(trace=None), project.contexts, project.refused)
    posted = project.comparisons.filter(first_trace=None, second_trace=None)
    for rows in (*loose, posted, project.outcomes, project.judge_replies):
        rows.filter(created_at__lt=before).delete()


def _names_user(raw: Raw, ids: list[str]) -> bool:
    """As the whole value of a field about a user. The record need not be valid JSON."""
    data = raw.data if raw.format == "json" else dump_json(raw_as_json(raw))
    spellings = "|".join(re.escape(text) for it in ids for text in (it, json.dumps(it)[1:-1]))
    between = r"""(?:[\\"':,{\s]|value|stringValue|intValue)+"""
    named = rf"""(?i:user)[\w.]{{0,30}}[\\"']{between}(?:{spellings})(?:\\?["']|\s*[,}}])"""
    return bool(re.search(named.encode(), data))


def _remove_loose_ends(project: Project, ids: list[str], sessions: list[str]) -> None:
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
    ):
        for job in jobs.filter(state=State.RUNNING):
            job.retry()
    _forget_in_filters(project, {*ids, *sessions})


def _forget_in_filters(project: Project, names: set[str]) -> None:
    def without(wanted: dict[str, object]) -> dict[str, object]:
        named = (it for it in ("q", "user", "session") if wanted.get(it) in names)
        return wanted | dict.fromkeys(named, copies.DELETED)

    for rows in (project.bulk_jobs, project.queues, project.rules, project.runs, project.forecasts):
        for pk, wanted in list(rows.values_list("pk", "filter")):
            if without(wanted) != wanted:
                rows.filter(pk=pk).update(filter=without(wanted))
    schedule = schedule_of(project)
    if wanted := schedule.stored_timetable.get("filter"):
        schedule.stored_timetable["filter"] = without(wanted)
        schedule.save(update_fields=["stored_timetable"])
    for entry in project.audit_log.filter(details__has_key="filter"):
        entry.details["filter"] = without(entry.details["filter"])
        entry.save(update_fields=["details"])
