"""Starts runs by each project's timetable, and records why where it does not."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from learning.errors import UserError
from learning.types.json_values import storable
from webapp.core.jobs import State
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.actions import start_suite_check
from webapp.rubrics.models import current_rubric, suite_check_of
from webapp.traces.search import require_saved_list
from webapp.training.actions import RETRY_AFTER, start_run, with_own_seed
from webapp.training.models import Pause, Run, Schedule, schedule_of
from webapp.training.requests import RunRequest, Timetable

SCHEDULE_ACTOR = "the schedule"
_CHECK_AGAIN_AFTER = timedelta(seconds=10)


@dataclass(frozen=True)
class _Obstacle:
    """Why a run that is due does not start. It is stored as a `Skip`."""

    cause: str
    reason: str


@transaction.atomic
def set_schedule(*, project: Project, timetable: Timetable, actor: str) -> Schedule:
    """Replace the project's timetable."""
    project.lock()
    require_saved_list(project, timetable.filter)
    now = timezone.now()

    schedule = schedule_of(project)
    schedule.next_at = _first_due(project, timetable, now)
    given_fields = timetable.model_dump(mode="json", exclude_defaults=True)
    schedule.stored_timetable = storable(given_fields, set())
    schedule.save()

    # A run that waits for the old window must look at the new one.
    project.runs.filter(paused=Pause.WINDOW).update(resume_at=now)
    audit(project, actor, "schedule.set", **schedule.stored_timetable)
    return schedule


def _first_due(project: Project, timetable: Timetable, now: datetime) -> datetime | None:
    """Return when a new timetable is due. An interval counts from the last scheduled run."""
    if not timetable.every_minutes:
        return timetable.next_due_after(now)

    last_run = project.runs.filter(started_by=SCHEDULE_ACTOR).first()
    if last_run is None:
        return now
    return timetable.next_due_after(last_run.created_at)


def count_new_labels(project: Project) -> int:
    """Count the labels that would train, and are newer than the start of the last finished run.

    A run that was kept from the gate has used up no labels.
    """
    last_run = project.runs.filter(state=State.DONE, missed_gate="").first()
    labels = project.labels.filter(
        pk__gt=last_run.last_label if last_run else 0,
        source__in=project.preferences.training_sources,
        evidence=False,
    )
    return labels.exclude(trace=None).count()


@transaction.atomic
def start_run_if_due(*, project: Project, open_release: int | None) -> Run | None:
    """Start a run if the project's schedule is due and nothing stands in the way.

    After a skip, an interval stays due until a run starts, and a cron expression waits for its
    next time. `open_release` is the number of a release that is under way.
    """
    project.lock()
    schedule = schedule_of(project)
    now = timezone.now()
    if schedule.next_at is None or schedule.next_at > now:
        return None

    timetable = schedule.timetable
    run = None
    obstacle = _find_obstacle(project, timetable, open_release)
    if obstacle is None:
        try:
            run = _start_scheduled_run(project, timetable)
        except UserError as error:
            obstacle = _Obstacle("refused", str(error))

    if obstacle:
        # Between two runs, each cause has one row, however often it is met.
        project.skips.update_or_create(
            cause=obstacle.cause,
            after_run=project.runs.count(),
            defaults={"reason": obstacle.reason},
        )

    if obstacle and timetable.every_minutes:
        schedule.next_at = now + _CHECK_AGAIN_AFTER
    else:
        schedule.next_at = timetable.next_due_after(now)
    schedule.save(update_fields=["next_at"])
    return run


def _start_scheduled_run(project: Project, timetable: Timetable) -> Run:
    config = with_own_seed(project, timetable.config)
    run_request = RunRequest(config=config, filter=timetable.filter)
    return start_run(project=project, run_request=run_request, actor=SCHEDULE_ACTOR)


def _find_obstacle(
    project: Project, timetable: Timetable, open_release: int | None
) -> _Obstacle | None:
    if open_release:
        reason = f"Release {open_release} is under way, and may change the champion."
        return _Obstacle("release", reason)

    new_labels = count_new_labels(project)
    if new_labels < timetable.min_new_labels:
        reason = f"There are {new_labels} new labels, and a run needs {timetable.min_new_labels}."
        return _Obstacle("labels", reason)

    rubric_version = current_rubric(project)
    check = suite_check_of(rubric_version)
    if check is None or check.passed:
        return None
    # A check that gave no answer is tried again, or the schedule would wait for it for ever.
    if check.gave_no_answer and check.heartbeat_at < timezone.now() - RETRY_AFTER:
        start_suite_check(version=rubric_version, actor=SCHEDULE_ACTOR)
    return _Obstacle("hacks", "The rubric has not been shown to stop every confirmed hack.")
