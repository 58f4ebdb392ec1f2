from webapp.celery import app
from webapp.privacy.actions import expire_when_due
from webapp.privacy.erasing import carry_out
from webapp.privacy.models import Erasure
from webapp.projects.models import Project


@app.task
def erase(job_id: int) -> None:
    Erasure.perform(job_id, carry_out)


@app.task
def sweep() -> None:
    Erasure.resend_stranded()
    for project in Project.objects.exclude(retention_days=None):
        expire_when_due(project=project)
