from datetime import timedelta

from django.db.models import Q
from django.utils import timezone

from webapp.celery import app
from webapp.challengers.models import Optimisation, PromptTrial, Writing
from webapp.challengers.prompts import run_optimisation, run_trial
from webapp.challengers.synthetic import run_writing
from webapp.projects.jobs import State


@app.task
def try_prompt(job_id: int) -> None:
    PromptTrial.perform(job_id, run_trial)


@app.task
def optimise(job_id: int) -> None:
    Optimisation.perform(job_id, run_optimisation)


@app.task
def write_tasks(job_id: int) -> None:
    Writing.perform(job_id, run_writing)


@app.task
def sweep() -> None:
    for kind in (PromptTrial, Optimisation, Writing):
        kind.resend_stranded()
    too_old = Q(state=State.FAILED, ended_at__lt=timezone.now() - timedelta(days=1))
    Writing.objects.filter(Q(state=State.CANCELLED) | too_old).exclude(document="").update(
        document=""
    )
