from datetime import timedelta

from django.utils import timezone

from webapp.celery import app
from webapp.rubrics.models import JudgeReply, Probe, Trial
from webapp.rubrics.probing import run_probe
from webapp.rubrics.trials import run_trial


@app.task
def probe_rubric(job_id: int) -> None:
    Probe.perform(job_id, run_probe)


@app.task
def try_rubric(job_id: int) -> None:
    Trial.perform(job_id, run_trial)


@app.task
def sweep() -> None:
    Probe.resend_stranded()
    Trial.resend_stranded()
    JudgeReply.objects.filter(created_at__lt=timezone.now() - timedelta(days=30)).delete()
