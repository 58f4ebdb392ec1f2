import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.utils import timezone

from webapp.celery import app
from webapp.projects.errors import Conflict
from webapp.projects.jobs import ACTIVE, State
from webapp.releases.actions import gate_finished_runs
from webapp.releases.finding import OPEN
from webapp.training.actions import halve_budget, pause_run, resume_run
from webapp.training.models import Completion, Forecast, Pause, Plan, Run, Schedule, Submission
from webapp.training.scheduling import take_turn
from webapp.training.window import outside_window

_ABANDONED_SECONDS = 24 * 3600


def _kills_for_memory() -> list[str]:
    """Linux counts them. A trainer that it kills gets no exception to catch."""
    with suppress(OSError):
        return re.findall(r"oom_kill \d+", Path("/proc/vmstat").read_text())
    return []


def _in_a_subprocess(job: Plan) -> None:
    """A fresh process gives all its memory back, and can be killed without harming the worker."""
    arguments, kills = [type(job).__name__, str(job.pk), str(job.attempt)], _kills_for_memory()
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


@app.task
def train(run_id: int) -> None:
    if (run := Run.claim(run_id)) is None:
        return
    if closed := outside_window(run):
        pause_run(run=run, cause=Pause.WINDOW, reason=closed[0], until=closed[1])
    else:
        _in_a_subprocess(run)
        gate_finished_runs()


@app.task
def forecast(job_id: int) -> None:
    if job := Forecast.claim(job_id):
        _in_a_subprocess(job)


@app.task
def sweep() -> None:
    Run.resend_stranded()
    Forecast.resend_stranded()
    for run in Run.objects.filter(state=State.QUEUED, resume_at__lte=timezone.now()):
        with suppress(Conflict):
            resume_run(run=run)
    # First, or a turn could come between a run's end and its release.
    gate_finished_runs()
    for schedule in Schedule.objects.filter(next_at__lte=timezone.now()):
        release = schedule.project.releases.filter(status__in=OPEN).first()
        take_turn(project=schedule.project, open_release=release.number if release else None)
    Completion.objects.exclude(run__state__in=ACTIVE).delete()
    Submission.objects.exclude(run__state__in=ACTIVE).delete()
    folders = [*settings.HOME.glob("runs/*"), *settings.HOME.glob("adapters/.training/*")]
    left = Run.objects.filter(pk__in=[it.name for it in folders if it.name.isdecimal()])
    for run in left.exclude(state__in=ACTIVE):
        for folder in (run.folder, run.policy_folder):
            shutil.rmtree(folder, ignore_errors=True)
    _remove_abandoned_trials()


def _remove_abandoned_trials() -> None:
    """A doctor or a forecast that was killed leaves its throwaway adapter behind."""
    for folder in settings.HOME.glob("adapters/.training/*-*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
