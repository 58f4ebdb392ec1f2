import secrets
from contextlib import suppress

from django.db import transaction

from webapp.deployments.actions import set_champion
from webapp.deployments.models import Candidate, champion_of
from webapp.projects.actions import audit
from webapp.projects.errors import Conflict
from webapp.projects.jobs import State
from webapp.releases import live
from webapp.releases.finding import Finding
from webapp.releases.models import OPEN, OfflineJob, Release, Status
from webapp.rubrics.models import current_rubric
from webapp.training.models import Run

GATE = "the gate"


@transaction.atomic
def open_release(*, challenger: Candidate, actor: str) -> Release:
    project = challenger.project
    project.lock()
    if under_way := project.releases.filter(status__in=OPEN).first():
        raise Conflict(f"Release {under_way.number} is under way: wait for it, or stop it.")
    champion = champion_of(project)
    if challenger == champion:
        raise Conflict(f"{challenger} is the champion already.")
    latest = project.releases.first()
    release = project.releases.create(
        number=latest.number + 1 if latest else 1,
        champion=champion,
        challenger=challenger,
        rubric_version=current_rubric(project),
        stored_rule=project.preferences.release_rule.model_dump(),
        salt=secrets.token_hex(16),
        reason="Champion and challenger are answering the held-out tasks.",
    )
    OfflineJob.objects.create(release=release).send()
    audit(project, actor, "release.open", release=release.number, challenger=challenger.name)
    return release


def gate_finished_runs() -> None:
    for run in Run.objects.filter(state=State.DONE, for_gate=True):
        with transaction.atomic():
            run.project.lock()
            claimed = Run.objects.filter(pk=run.pk, for_gate=True).update(for_gate=False)
            if claimed and run.candidate:
                # A test that is under way keeps its place. The run's page offers the gate later.
                with suppress(Conflict):
                    open_release(challenger=run.candidate, actor=GATE)


@transaction.atomic
def finish_offline(*, job: OfflineJob, finding: Finding) -> None:
    job.release.project.lock()
    if job.end(State.DONE):
        _move(
            job.release, [Status.OFFLINE], finding.status, finding.reason, offline=finding.evidence
        )


@transaction.atomic
def fail_offline(*, job: OfflineJob, error: str) -> None:
    job.release.project.lock()
    job.end(State.FAILED, error)
    job.refresh_from_db()
    if job.state == State.FAILED:
        _move(job.release, [Status.OFFLINE], Status.FAILED, job.error)


def check_live(*, release: Release) -> None:
    """Read the evidence and act on it. The test stays valid however often this is called."""
    if release.status != Status.LIVE:
        return
    finding = live.read(release)
    with transaction.atomic():
        release.project.lock()
        _move(release, [Status.LIVE], finding.status, finding.reason, live=finding.evidence)
        if release.status == Status.PASSED and release.rule.auto_promote:
            promote(release=release, actor=GATE)


@transaction.atomic
def promote(*, release: Release, actor: str) -> None:
    release.project.lock()
    release.refresh_from_db()
    if not _move(release, [Status.PASSED], Status.PROMOTED, release.reason, actor=actor):
        raise Conflict(f"Release {release.number} is not waiting for approval. {release.reason}")
    set_champion(candidate=release.challenger, actor=actor)


@transaction.atomic
def stop_release(*, release: Release, actor: str) -> None:
    release.project.lock()
    if not _move(release, OPEN, Status.STOPPED, f"Stopped by {actor}.", actor=actor):
        raise Conflict(f"Release {release.number} has already ended.")
    release.offline_job.cancel()


def _move(
    release: Release,
    expected: list[Status],
    status: Status,
    reason: str,
    actor: str = GATE,
    **evidence: object,
) -> bool:
    row = Release.objects.filter(pk=release.pk, status__in=expected)
    moved = bool(row.update(status=status, reason=reason, **evidence))
    if moved and status not in expected:
        audit(release.project, actor, f"release.{status}", release=release.number)
    release.refresh_from_db()
    return moved
