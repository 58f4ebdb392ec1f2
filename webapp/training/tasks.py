"""The periodic tasks that resume runs and learning curves, and clean up after ended ones."""

from contextlib import suppress
from datetime import timedelta

from django.utils import timezone

from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.core.periodic import periodic, periodic_in_store
from webapp.core.storage.files import bucket, store
from webapp.core.storage.names import ADAPTERS, RUNS
from webapp.deployments.delivery import remove_training_folder, training_folders
from webapp.deployments.training_adapters import TRAINING_FOLDER
from webapp.training.actions import resume_run
from webapp.training.learning_curves.waiting import resume_if_free
from webapp.training.models import (
    LEARNING_CURVES,
    Completion,
    LearningCurve,
    Run,
    Submission,
)

_ABANDONED_AFTER = timedelta(days=1)


@periodic
def resume_due_runs() -> None:
    """Resume the runs whose pause has ended."""
    for run in Run.objects.filter(state=State.QUEUED, resume_at__lte=timezone.now()):
        # A person may have resumed or cancelled it since the query.
        with suppress(Conflict):
            resume_run(run=run)


@periodic_in_store
def clean_up_after_runs() -> None:
    """Remove the folders of the runs that have ended, and their own loops' rows."""
    Completion.objects.exclude(run__state__in=ACTIVE).delete()
    Submission.objects.exclude(run__state__in=ACTIVE).delete()

    run_folders, _ = store().listdir(RUNS)
    published_folders = training_folders()
    for run in Run.objects.filter(pk__in=_keys_among(run_folders)).exclude(state__in=ACTIVE):
        store().delete_folder(run.stored_as)
    for run in Run.objects.filter(pk__in=_keys_among(published_folders)).exclude(state__in=ACTIVE):
        remove_training_folder(str(run.pk))
    _remove_abandoned_adapters(published_folders)


@periodic
def resume_waiting_learning_curves() -> None:
    """Resume the learning curves that no run or closed window holds up any more."""
    for curve in LearningCurve.objects.filter(state=State.QUEUED).exclude(waiting_for=""):
        resume_if_free(curve=curve)


@periodic_in_store
def clean_up_after_learning_curves() -> None:
    """Remove the checkpoints of the learning curves that have ended."""
    folders, _ = store().listdir(LEARNING_CURVES)
    ended_curves = LearningCurve.objects.exclude(state__in=ACTIVE)
    for curve in ended_curves.filter(pk__in=_keys_among(folders)):
        store().delete_folder(curve.stored_as)


def _keys_among(folders: list[str]) -> list[str]:
    return [name for name in folders if name.isdecimal()]


def _remove_abandoned_adapters(folders: list[str]) -> None:
    """Remove the throwaway adapters that a killed doctor or forecast has left behind."""
    for name in folders:
        if not name.isdecimal() and _is_abandoned(f"{ADAPTERS}/{TRAINING_FOLDER}/{name}"):
            remove_training_folder(name)


def _is_abandoned(folder: str) -> bool:
    if bucket():
        times = [file.modified_at for file in store().walk(folder)]
    else:
        # A folder on disk may be empty, and has a time of its own.
        times = []
        with suppress(OSError):
            times.append(store().get_modified_time(folder))
    return bool(times) and timezone.now() - max(times) > _ABANDONED_AFTER
