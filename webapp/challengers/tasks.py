from webapp.celery import app
from webapp.challengers.models import Optimisation, PromptTrial, Writing
from webapp.challengers.prompts import run_optimisation, run_trial
from webapp.challengers.synthetic import run_writing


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
