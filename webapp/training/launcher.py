"""Starts the trainer's subprocess for a claimed job, and deals with its exit."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

from django.conf import settings
from django.dispatch import Signal

from webapp.core.jobs import State
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.core.storage.names import RUNS
from webapp.core.storage.scratch import remove_abandoned_scratch
from webapp.training.actions import halve_token_budget, pause_for_store, pause_run
from webapp.training.learning_curves.waiting import cause_to_wait, make_wait, make_way_for_a_run
from webapp.training.models import LearningCurve, Pause, Run, SubprocessJob, TrainingJob
from webapp.training.window import closed_window

trainer_exited = Signal()
"""Sent when a run's subprocess has ended, so that the gate can take its adapter at once."""


def train_or_pause(run: Run) -> None:
    """Train, unless the project's training window is closed or the object store is away."""
    if closed := closed_window(run):
        pause_run(run=run, cause=Pause.WINDOW, reason=closed.reason, until=closed.opens_at)
    elif outage := _store_outage():
        pause_for_store(run=run, cause=outage)
    else:
        run_in_subprocess(run)
        trainer_exited.send(Run)


def measure_or_wait(curve: LearningCurve) -> None:
    """Measure a learning curve, unless a run has the hardware or the window is closed."""
    if cause := cause_to_wait(curve):
        make_wait(curve=curve, cause=cause)
    else:
        run_in_subprocess(curve)


def run_in_subprocess(job: SubprocessJob) -> None:
    """Carry out the job in a fresh process, and wait for it.

    Such a process gives all its memory back, and can be killed without harming the worker.
    """
    if not isinstance(job, Run) and (outage := _store_outage()):
        job.wait_for_store(outage)
        return
    if isinstance(job, TrainingJob) and make_way_for_a_run():
        # The curve's process holds its memory until its next heartbeat.
        time.sleep(settings.HEARTBEAT_SECONDS)

    kills_before = _out_of_memory_kills()
    arguments = [type(job).__name__, str(job.pk), str(job.attempt)]
    command = [sys.executable, "-P", "-m", "webapp.training", *arguments]
    status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    remove_abandoned_scratch()

    if status == os.EX_TEMPFAIL:
        # The database or the store was away. The job is sent again once its heartbeat is stale.
        return

    was_killed = status < 0
    if not was_killed:
        # This changes nothing where the trainer has ended or paused the job itself.
        job.end(State.FAILED, f"The trainer exited with status {status}: see the worker's log.")
        return

    if isinstance(job, Run) and _out_of_memory_kills() != kills_before:
        halve_token_budget(run=job)
    job.retry()


def _store_outage() -> StoreUnavailable | None:
    """Return why the object store cannot be used, to spare a trainer loading its model in vain."""
    try:
        store().listdir(RUNS)
    except StoreUnavailable as error:
        return error
    return None


def _out_of_memory_kills() -> int:
    """Return Linux's count of the processes that it has killed for memory, or 0 elsewhere.

    A trainer that is killed so gets no exception to catch.
    """
    try:
        statistics = Path("/proc/vmstat").read_text()
    except OSError:
        return 0
    match = re.search(r"oom_kill (\d+)", statistics)
    return int(match[1]) if match else 0
