"""A learning curve yields the hardware to runs and forecasts, and keeps to the training window."""

from django.db.models import F
from django.utils import timezone

from webapp.core.jobs import ACTIVE, State
from webapp.training.models import Forecast, LearningCurve, Run, Wait, schedule_of


def cause_to_wait(curve: LearningCurve) -> Wait | None:
    """Return why the curve may not work now. Any project's run counts, since they share workers."""
    if schedule_of(curve.project).timetable.closed_until(timezone.now()):
        return Wait.WINDOW
    runs = Run.objects.filter(state__in=ACTIVE, paused="")
    forecasts = Forecast.objects.filter(state__in=ACTIVE)
    if runs.exists() or forecasts.exists():
        return Wait.RUN
    return None


def make_wait(*, curve: LearningCurve, cause: Wait) -> None:
    """Queue a claimed curve again, where no worker may claim it until the cause has passed."""
    curve.update_if_held(state=State.QUEUED, waiting_for=cause, waits=F("waits") + 1)


def make_way_for_a_run() -> bool:
    """Make each running curve wait, and say whether there was one. It exits at its heartbeat."""
    running = LearningCurve.objects.filter(state=State.RUNNING)
    return bool(running.update(state=State.QUEUED, waiting_for=Wait.RUN, waits=F("waits") + 1))


def resume_if_free(*, curve: LearningCurve) -> None:
    """Send a waiting curve to a worker if it may work, and else keep its cause up to date."""
    cause = cause_to_wait(curve)
    if cause == curve.waiting_for:
        return
    waiting = LearningCurve.objects.filter(pk=curve.pk, state=State.QUEUED)
    if waiting.update(waiting_for=cause or "") and cause is None:
        curve.send()
