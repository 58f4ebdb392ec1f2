"""Runs the online evals' rounds in the test's own process, and reads what they flagged."""

from webapp.evals import tasks
from webapp.evals.models import Round


def work():
    tasks.start_due_rounds()
    for job in Round.objects.all():
        Round.perform(job.pk)


def flags(api, trace_id):
    return [
        (label["source"], label["verdict"], label["turn"])
        for label in api.get(f"/traces/{trace_id}").json()["labels"]
    ]
