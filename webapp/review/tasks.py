from webapp.celery import app
from webapp.datasets.models import ProposalJob
from webapp.projects.models import Project
from webapp.review.proposing import make_proposals, start_if_due


@app.task
def propose(job_id: int) -> None:
    ProposalJob.perform(job_id, make_proposals)


@app.task
def sweep() -> None:
    ProposalJob.resend_stranded()
    for project in Project.objects.all():
        start_if_due(project=project)
