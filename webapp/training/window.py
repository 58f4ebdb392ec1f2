"""The training window, which is the time of day in which a project's runs may work."""

from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from webapp.training.models import Run, schedule_of


@dataclass(frozen=True)
class ClosedWindow:
    """A window that is closed until `opens_at`."""

    opens_at: datetime

    @property
    def reason(self) -> str:
        return f"Runs work only in the project's window, which opens at {self.opens_at:%H:%M %Z}."


def closed_window(run: Run) -> ClosedWindow | None:
    """Return the window that the run must wait for, or None if it may work."""
    timetable = schedule_of(run.project).timetable
    opens_at = timetable.closed_until(timezone.now())
    if opens_at is None or run.ignores_window:
        return None
    return ClosedWindow(opens_at)
