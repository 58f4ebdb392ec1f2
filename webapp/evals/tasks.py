from webapp.celery import app
from webapp.evals import actions, alerts
from webapp.evals.models import Alert, Round, Rule
from webapp.evals.scoring import run_round


@app.task
def evaluate(job_id: int) -> None:
    Round.perform(job_id, run_round)


@app.task
def deliver(job_id: int) -> None:
    Alert.perform(job_id, alerts.deliver)


@app.task
def sweep() -> None:
    Round.resend_stranded()
    Alert.resend_stranded()
    for rule in Rule.objects.filter(paused=False):
        if rule.backfill_below or actions.unseen(rule).exists():
            actions.start_round(rule=rule)
