import shutil
import subprocess
import sys

from django.conf import settings

from webapp.celery import app
from webapp.projects.jobs import ACTIVE, State
from webapp.releases.actions import gate_finished_runs
from webapp.training.models import Run


@app.task
def train(run_id: int) -> None:
    run = Run.claim(run_id)
    if run is None:
        return
    # A fresh process gives all its memory back, and can be killed without harming the worker.
    command = [sys.executable, "-P", "-m", "webapp.training", str(run.pk), str(run.attempt)]
    status = subprocess.run(command, stdout=subprocess.DEVNULL, check=False).returncode
    if status < 0:
        run.retry()
    else:
        run.end(State.FAILED, f"The trainer exited with status {status}: see the worker's log.")
    gate_finished_runs()


@app.task
def sweep() -> None:
    Run.resend_stranded()
    folders = [folder.name for folder in settings.HOME.glob("runs/*") if folder.name.isdecimal()]
    for run in Run.objects.filter(pk__in=folders).exclude(state__in=ACTIVE):
        shutil.rmtree(run.folder, ignore_errors=True)
