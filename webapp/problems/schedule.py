"""Starts the search for problems, when labels or releases have changed since the last."""

from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from webapp.core.jobs import State
from webapp.problems.models import ProblemSearch
from webapp.projects.models import Project
from webapp.releases.status import Status
from webapp.rubrics.judges import has_own_judge
from webapp.traces.models import Verdict

_PAUSE = timedelta(minutes=1)
_PAUSE_AFTER_ERROR = timedelta(minutes=10)


class Fingerprint(NamedTuple):
    """A few figures that are quick to read, and change when a search would find something new."""

    latest_label: int
    failures: int
    promotions: int
    rollbacks: int
    has_judge: bool
    day: str
    """A daily search catches what the other figures miss, such as a withdrawn good label."""


def fingerprint(project: Project) -> Fingerprint:
    labels = project.labels.exclude(trace=None)
    return Fingerprint(
        latest_label=labels.values_list("pk", flat=True).last() or 0,
        failures=project.failures.filter(label__withdrawn=False).count(),
        promotions=project.releases.filter(status=Status.PROMOTED).count(),
        rollbacks=project.releases.filter(status=Status.ROLLED_BACK).count(),
        has_judge=has_own_judge(project),
        day=timezone.now().date().isoformat(),
    )


def latest_search(project: Project) -> ProblemSearch | None:
    return project.problem_searches.order_by("pk").last()


def is_current(search: ProblemSearch) -> bool:
    """Say whether the search is done, and nothing has changed since it began."""
    return search.state == State.DONE and search.fingerprint == list(fingerprint(search.project))


@transaction.atomic
def start_search(*, project: Project) -> ProblemSearch:
    """Start a search, or return the one that is active."""
    project.lock()
    search = latest_search(project)
    if search and search.active:
        return search
    project.problem_searches.all().delete()
    search = project.problem_searches.create()
    search.send()
    return search


def restart_search(*, project: Project) -> None:
    """Search anew after the problems were changed, of which a running search would know nothing."""
    search = latest_search(project)
    if search:
        search.cancel()
    start_search(project=project)


def start_search_if_due(*, project: Project) -> None:
    search = latest_search(project)
    if search is None:
        is_due = project.labels.filter(verdict=Verdict.BAD).exists()
    elif search.active:
        is_due = False
    else:
        went_well = search.state == State.DONE and not search.error
        pause = _PAUSE if went_well else _PAUSE_AFTER_ERROR
        has_rested = search.heartbeat_at <= timezone.now() - pause
        is_due = has_rested and (bool(search.error) or not is_current(search))
    if is_due:
        start_search(project=project)
