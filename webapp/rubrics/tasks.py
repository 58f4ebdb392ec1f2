from webapp.celery import app
from webapp.rubrics.models import Probe
from webapp.rubrics.probing import run_probe


@app.task
def probe_rubric(job_id: int) -> None:
    Probe.perform(job_id, run_probe)


@app.task
def sweep() -> None:
    Probe.resend_stranded()
