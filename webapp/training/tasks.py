"""The periodic tasks that resume runs and learning curves, and clean up after ended ones."""

import shutil
import time
from contextlib import suppress

from django.utils import timezone

from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.core.periodic import periodic
from webapp.training.actions import resume_run
from webapp.training.learning_curves.waiting import resume_if_free
from webapp.training.models import (
    Completion,
    LearningCurve,
    Run,
    Submission,
    learning_curves_folder,
    runs_folder,
    training_adapters_folder,
)

_ABANDONED_SECONDS = 24 * 3600


@periodic
def resume_due_runs() -> None:
    """Resume the runs whose pause has ended."""
    for run in Run.objects.filter(state=State.QUEUED, resume_at__lte=timezone.now()):
        # A person may have resumed or cancelled it since the query.
        with suppress(Conflict):
            resume_run(run=run)


@periodic
def clean_up_after_runs() -> None:
    """Remove the folders of the runs that have ended, and their own loops' rows."""
    Completion.objects.exclude(run__state__in=ACTIVE).delete()
    Submission.objects.exclude(run__state__in=ACTIVE).delete()

    folders = [*runs_folder().glob("*"), *training_adapters_folder().glob("*")]
    run_keys = [folder.name for folder in folders if folder.name.isdecimal()]
    for run in Run.objects.filter(pk__in=run_keys).exclude(state__in=ACTIVE):
        shutil.rmtree(run.folder, ignore_errors=True)
        shutil.rmtree(run.policy_folder, ignore_errors=True)
    _remove_abandoned_adapters()


@periodic
def resume_waiting_learning_curves() -> None:
    """Resume the learning curves that no run or closed window holds up any more."""
    for curve in LearningCurve.objects.filter(state=State.QUEUED).exclude(waiting_for=""):
        resume_if_free(curve=curve)


@periodic
def clean_up_after_learning_curves() -> None:
    """Remove the checkpoints of the learning curves that have ended."""
    folders = learning_curves_folder().glob("*")
    keys = [folder.name for folder in folders if folder.name.isdecimal()]
    for curve in LearningCurve.objects.filter(pk__in=keys).exclude(state__in=ACTIVE):
        shutil.rmtree(curve.folder, ignore_errors=True)


def _remove_abandoned_adapters() -> None:
    """Remove the throwaway adapters that a killed doctor or forecast has left behind."""
    for folder in training_adapters_folder().glob("*-*"):
        with suppress(OSError):
            age = time.time() - folder.stat().st_mtime
            if age > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
