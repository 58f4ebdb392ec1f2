"""The periodic tasks that move releases on, and those that depend on what releases are open."""

from django.db.models import Q
from django.dispatch import receiver
from django.utils import timezone

from webapp.celery import app
from webapp.core.periodic import periodic
from webapp.deployments.models import Replica
from webapp.deployments.reconciler import reconcile
from webapp.deployments.upstream_replicas import register_upstream_replicas
from webapp.releases import stages
from webapp.releases.models import Release
from webapp.releases.status import OPEN, Status
from webapp.releases.wanted import wanted_candidates
from webapp.training.launcher import trainer_exited
from webapp.training.models import Schedule
from webapp.training.scheduling import start_run_if_due


@app.task
def check_replica(pk: int) -> None:
    """Have a replica hold the adapters that the champion and the releases need."""
    for replica in Replica.objects.filter(pk=pk).select_related("endpoint"):
        wanted = wanted_candidates(replica.endpoint.project_id)
        reconcile(replica, wanted)


@periodic
def register_replicas() -> None:
    register_upstream_replicas()


@periodic
def check_replicas() -> None:
    """Send a task for each replica, so that one that hangs holds up no other."""
    unclaimed = Replica.objects.filter(endpoint__external=False, claimed_until__lte=timezone.now())
    for pk in unclaimed.values_list("pk", flat=True):
        check_replica.apply_async((pk,), expires=5)


@receiver(trainer_exited)
def gate_at_once(**_: object) -> None:
    """Open a finished run's release without waiting for `advance_releases`."""
    stages.gate_finished_runs()


@periodic
def advance_releases() -> None:
    """Open a release for each finished run, and read the evidence of each live test."""
    stages.fail_releases_of_failed_jobs()
    stages.gate_finished_runs()

    sees_traffic = Q(status=Status.SHADOW) | Q(experiments__active=True)
    release_pks = Release.objects.filter(sees_traffic).values("pk")
    for release in Release.objects.filter(pk__in=release_pks):
        stages.advance_release(release=release)


@periodic
def start_scheduled_runs() -> None:
    """Give each due schedule its turn. This is here because a turn waits for an open release."""
    # This comes first, or a turn could come between a run's end and its release.
    stages.gate_finished_runs()
    for schedule in Schedule.objects.filter(next_at__lte=timezone.now()):
        release = schedule.project.releases.filter(status__in=OPEN).first()
        start_run_if_due(project=schedule.project, open_release=release.number if release else None)
