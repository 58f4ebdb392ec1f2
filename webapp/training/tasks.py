import shutil
import time
from contextlib import suppress

from django.conf import settings
from django.utils import timezone

from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE, State
from webapp.core.periodic import periodic
from webapp.training.actions import resume_run
from webapp.training.models import Completion, Run, Submission

_ABANDONED_SECONDS = 24 * 3600


@periodic
def resume_due_runs() -> None:
    for run in Run.objects.filter(state=State.QUEUED, resume_at__lte=timezone.now()):
        with suppress(Conflict):
            resume_run(run=run)


@periodic
def clean_up_after_runs() -> None:
    Completion.objects.exclude(run__state__in=ACTIVE).delete()
    Submission.objects.exclude(run__state__in=ACTIVE).delete()
    folders = [*settings.HOME.glob("runs/*"), *settings.HOME.glob("adapters/.training/*")]
    runs = Run.objects.filter(pk__in=[folder.name for folder in folders if folder.name.isdecimal()])
    for run in runs.exclude(state__in=ACTIVE):
        for folder in (run.folder, run.policy_folder):
            shutil.rmtree(folder, ignore_errors=True)
    _remove_abandoned_adapters()


def _remove_abandoned_adapters() -> None:
    """Remove the throwaway adapters that a killed doctor or forecast has left behind."""
    for folder in settings.HOME.glob("adapters/.training/*-*"):
        with suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
