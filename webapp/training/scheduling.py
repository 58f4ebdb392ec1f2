"""Starts runs by each project's timetable, and says why where it does not."""

from datetime import timedelta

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

SCHEDULE = "the schedule"
_LOOK_AGAIN = timedelta(seconds=10)


@transaction.atomic
def set_schedule(*, project: Project, timetable: Timetable, actor: str) -> Schedule:
    project.lock()
    require_saved_list(project, timetable.filter)
    schedule = schedule_of(project)
    now = timezone.now()
    last = project.runs.filter(started_by=SCHEDULE).first()
    if timetable.every_minutes:
        schedule.next_at = timetable.turn_after(last.created_at) if last else now
    else:
        schedule.next_at = timetable.turn_after(now)
    given = timetable.model_dump(mode="json", exclude_defaults=True)
    schedule.stored_timetable = storable(given, set())
    schedule.save()
    project.runs.filter(paused=Pause.WINDOW).update(resume_at=now)
    audit(project, actor, "schedule.set", **schedule.stored_timetable)
    return schedule


def new_labels(project: Project) -> int:
    """That would train, since the last run that finished."""
    last = project.runs.filter(state=State.DONE).first()
    labels = project.labels.filter(source__in=project.preferences.training_sources, evidence=False)
    return labels.filter(pk__gt=last.last_label if last else 0).exclude(trace=None).count()


@transaction.atomic
def take_turn(*, project: Project, open_release: int | None) -> Run | None:
    """An interval's turn stays due until a run starts. A cron's turn passes."""
    project.lock()
    schedule = schedule_of(project)
    now = timezone.now()
    if schedule.next_at is None or schedule.next_at > now:
        return None
    timetable = schedule.timetable
    run = None
    cause, reason = _obstacle(project, timetable, open_release)
    if not cause:
        try:
            config = with_own_seed(project, timetable.config)
            asked = RunRequest(config=config, filter=timetable.filter)
            run = start_run(project=project, asked=asked, actor=SCHEDULE)
        except UserError as error:
            cause = "refused"
            reason = str(error)
    if cause:
        project.skips.update_or_create(
            cause=cause, after_run=project.runs.count(), defaults={"reason": reason}
        )
    waiting = cause and timetable.every_minutes
    schedule.next_at = now + _LOOK_AGAIN if waiting else timetable.turn_after(now)
    schedule.save(update_fields=["next_at"])
    return run


def _obstacle(project: Project, timetable: Timetable, open_release: int | None) -> tuple[str, str]:
    if open_release:
        return "release", f"Release {open_release} is under way, and may change the champion."
    if (count := new_labels(project)) < timetable.min_new_labels:
        return (
            "labels",
            f"There are {count} new labels, and a run needs {timetable.min_new_labels}.",
        )
    check = suite_check_of(rubric := current_rubric(project))
    if check and not check.passed:
        if check.gave_no_answer and check.heartbeat_at < timezone.now() - RETRY_AFTER:
            start_suite_check(version=rubric, actor=SCHEDULE)
        return "hacks", "The rubric has not been shown to stop every confirmed hack."
    return "", ""
