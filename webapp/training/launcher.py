"""Starts the trainer's subprocess for a claimed run or forecast, and deals with its exit."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from django.dispatch import Signal

from webapp.core.jobs import State
from webapp.training.actions import halve_budget, pause_run
from webapp.training.models import Pause, Run, TrainingJob
from webapp.training.window import outside_window

trainer_exited = Signal()
"""Sent when a run's subprocess has ended, so that the gate can take its adapter at once."""


def _kills_for_memory() -> list[str]:
    """Linux counts them. A trainer that it kills gets no exception to catch."""
    with suppress(OSError):
        return re.findall(r"oom_kill \d+", Path("/proc/vmstat").read_text())
    return []


def run_in_subprocess(job: TrainingJob) -> None:
    """A fresh process gives all its memory back, and can be killed without harming the worker."""
    arguments = [type(job).__name__, str(job.pk), str(job.attempt)]
    kills = _kills_for_memory()
    command = [sys.executable, "-P", "-m", "webapp.training", *arguments]
    status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if status == os.EX_TEMPFAIL:
        return
    if status >= 0:
        job.end(State.FAILED, f"The trainer exited with status {status}: see the worker's log.")
        return
    if isinstance(job, Run) and _kills_for_memory() != kills:
        halve_budget(run=job)
    job.retry()


def train_or_pause(run: Run) -> None:
    """Train, unless the project's training window is closed."""
    if closed := outside_window(run):
        reason, opens_at = closed
        pause_run(run=run, cause=Pause.WINDOW, reason=reason, until=opens_at)
    else:
        run_in_subprocess(run)
        trainer_exited.send(Run)
