from webapp.core.tasks import resend_stranded_jobs
from webapp.releases.tasks import start_scheduled_runs
from webapp.training.actions import start_run
from webapp.training.models import Run
from webapp.training.requests import RunRequest
from webapp.training.tasks import clean_up_after_runs, resume_due_runs
from webapp.training.trainer import run_training


def claimed_run(project, request=None, **config):
    config = {"steps": 3, "warm_start_epochs": 1, "group_size": 16} | config
    asked = RunRequest(config=config, **request or {})
    return Run.claim(start_run(project=project, run_request=asked, actor="test").pk)


def finished_run(project, request=None, **config):
    run = claimed_run(project, request, **config)
    run_training(run)
    return Run.objects.get(pk=run.pk)


def sweep():
    """Run the periodic tasks that concern training, as the scheduler would."""
    resend_stranded_jobs()
    resume_due_runs()
    start_scheduled_runs()
    clean_up_after_runs()
