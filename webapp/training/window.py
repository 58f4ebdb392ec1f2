from datetime import datetime

from django.utils import timezone

from webapp.training.models import Run, schedule_of


def outside_window(run: Run) -> tuple[str, datetime] | None:
    """Why the run may not work now, and until when."""
    opens = schedule_of(run.project).timetable.closed_until(timezone.now())
    if opens is None or run.ignores_window:
        return None
    return f"Runs work only in the project's window, which opens at {opens:%H:%M %Z}.", opens
