"""Finds the candidates and the active runs that have learnt from an erased user's data."""

import re
from io import TextIOWrapper

from webapp.core.jobs import ACTIVE, State
from webapp.core.storage.errors import DamagedFile
from webapp.core.storage.files import store
from webapp.privacy.mentions import Mentions
from webapp.privacy.models import Erasure
from webapp.privacy.short_writes import short_write
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.prompts.models import learnt_by_prompt
from webapp.training.models import Run

_TASK_ID = re.compile(r'"([0-9a-f]{32})"')


def _training_data_by_candidate(project: Project) -> dict[str, set[str]]:
    """Return the task ids and user keys that each candidate has learnt from.

    Those of an adapter's ancestors count, and so do those of an optimised system prompt.
    """
    by_adapter: dict[int, set[str]] = {}
    # A parent is older than its children, so it is met first.
    for adapter in project.adapters.order_by("pk"):
        by_adapter[adapter.pk] = {*adapter.task_ids, *adapter.user_keys}
        if adapter.parent_id:
            by_adapter[adapter.pk] |= by_adapter[adapter.parent_id]

    by_candidate = {}
    for name, adapter_pk in project.candidates.values_list("name", "adapter"):
        if adapter_pk in by_adapter:
            by_candidate[name] = by_adapter[adapter_pk]
    for candidate in project.candidates.exclude(system_prompt=""):
        from_adapter = by_candidate.get(candidate.name, set())
        by_candidate[candidate.name] = from_adapter | learnt_by_prompt(candidate)
    return by_candidate


def note_affected_adapters(job: Erasure, ids: set[str]) -> None:
    """Add to the job's report each candidate that has learnt from these task ids or user keys."""
    trained_on = _training_data_by_candidate(job.project)
    job.adapters = [name for name, data in trained_on.items() if data & ids or name in job.adapters]


def note_prompts_naming(job: Erasure, mentions: Mentions) -> None:
    """Add to the job's report each candidate whose prompt or template has the user's id.

    One that was learnt from a single user's traces has it as fixed text. It is not blanked, since
    that would change what is served without the gate.
    """
    prompts = job.project.candidates.values_list("name", "system_prompt", "app_prompt")
    for name, *texts in prompts:
        if name not in job.adapters and mentions.blank(texts) != texts:
            job.adapters.append(name)


def cancel_affected_runs(job: Erasure, tasks: set[str]) -> None:
    """Cancel each active run that may hold one of these tasks, and delete its files."""
    for run in job.project.runs.filter(state__in=ACTIVE):
        if _may_hold(run, tasks):
            with short_write(job.project):
                run.cancel()
                audit(job.project, job.author, "run.cancel", run=run.number)
                job.update_if_held(cancelled_run=run.number)
            job.cancelled_run = run.number
            store().delete_folder(run.stored_as)


def _may_hold(run: Run, tasks: set[str]) -> bool:
    # A run that an older release paused has its tasks in material.json.
    for name in (run.datasets_stored_as, f"{run.stored_as}/material.json"):
        try:
            with TextIOWrapper(store().reading(name), "utf-8") as lines:
                return any(not tasks.isdisjoint(_TASK_ID.findall(line)) for line in lines)
        except FileNotFoundError:
            continue
        except DamagedFile:
            return True
    return run.state == State.RUNNING
