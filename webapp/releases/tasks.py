from django.db.models import Q
from django.utils import timezone

from webapp.celery import app
from webapp.deployments.models import Replica
from webapp.deployments.reconciler import reconcile
from webapp.projects import webhooks
from webapp.projects.jobs import State
from webapp.releases import actions, grading, leaderboard, offline
from webapp.releases.finding import Status
from webapp.releases.models import Announcement, Board, Grading, OfflineJob, Release


def _fail_releases() -> None:
    for job in OfflineJob.objects.filter(state=State.FAILED, release__status=Status.OFFLINE):
        actions.fail_offline(job=job)


@app.task
def compare_offline(job_id: int) -> None:
    OfflineJob.perform(
        job_id, lambda it: actions.finish_offline(job=it, finding=offline.compare(it.release))
    )
    _fail_releases()


@app.task
def rank_candidates(job_id: int) -> None:
    Board.perform(job_id, leaderboard.fill)


@app.task
def grade_units(job_id: int) -> None:
    Grading.perform(job_id, grading.grade)


@app.task
def announce(job_id: int) -> None:
    def deliver(job: Announcement) -> None:
        project = job.release.project
        webhooks.deliver(job, project, project.preferences.release_webhook, job.event)

    Announcement.perform(job_id, deliver)


@app.task
def check_replica(pk: int) -> None:
    for replica in Replica.objects.filter(pk=pk).select_related("endpoint"):
        reconcile(replica, actions.wanted_candidates(replica.endpoint.project_id))


@app.task
def check_replicas() -> None:
    """A task for each, so that one that hangs holds up no other."""
    free = Replica.objects.filter(endpoint__external=False, claimed_until__lte=timezone.now())
    for pk in free.values_list("pk", flat=True):
        check_replica.apply_async((pk,), expires=5)


@app.task
def sweep() -> None:
    for kind in (OfflineJob, Grading, Announcement, Board):
        kind.resend_stranded()
    _fail_releases()
    actions.gate_finished_runs()
    testing = Q(status=Status.SHADOW) | Q(experiments__active=True)
    for release in Release.objects.filter(pk__in=Release.objects.filter(testing).values("pk")):
        actions.check(release=release)
