from webapp.celery import app
from webapp.traces.bulk import run_bulk_action
from webapp.traces.models import BulkJob, ImportJob
from webapp.traces.uploads import remove_spent_files, run_import


@app.task
def import_upload(job_id: int) -> None:
    ImportJob.perform(job_id, run_import)


@app.task
def act_in_bulk(job_id: int) -> None:
    BulkJob.perform(job_id, run_bulk_action)


@app.task
def sweep() -> None:
    ImportJob.resend_stranded()
    BulkJob.resend_stranded()
    remove_spent_files()
