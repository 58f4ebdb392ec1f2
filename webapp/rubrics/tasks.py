from datetime import timedelta

from django.utils import timezone

from webapp.celery import app
from webapp.rubrics.models import JudgeReply, Probe, SuiteCheck, Trial
from webapp.rubrics.probing import run_probe
from webapp.rubrics.suite import run_suite_check
from webapp.rubrics.trials import run_trial


@app.task
def probe_rubric(job_id: int) -> None:
    Probe.perform(job_id, run_probe)


@app.task
def try_rubric(job_id: int) -> None:
    Trial.perform(job_id, run_trial)


@app.task
def check_suite(job_id: int) -> None:
    SuiteCheck.perform(job_id, run_suite_check)


@app.task
def sweep() -> None:
    SuiteCheck.resend_stranded()
    Probe.resend_stranded()
    Trial.resend_stranded()
    JudgeReply.objects.filter(created_at__lt=timezone.now() - timedelta(days=30)).delete()
