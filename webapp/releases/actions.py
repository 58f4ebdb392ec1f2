import secrets
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.core.jobs import State
from webapp.deployments.actions import set_champion, set_promotion_paused
from webapp.deployments.models import Candidate, Champion, champion_of
from webapp.deployments.reconciler import prepare
from webapp.projects.actions import audit
from webapp.releases import live, shadow, units
from webapp.releases.models import OfflineJob, Release
from webapp.releases.rule import preferences_of
from webapp.releases.status import OPEN, GateDecision, Status
from webapp.releases.transitions import GATE, move
from webapp.rubrics.models import current_rubric
from webapp.training.models import Run


@transaction.atomic
def open_release(*, challenger: Candidate, actor: str) -> Release:
    project = challenger.project
    project.lock()
    project.refresh_from_db()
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
        stored_rule=preferences_of(project).release_rule.model_dump(),
        salt=secrets.token_hex(16),
        reason="Champion and challenger are answering the held-out tasks.",
    )
    OfflineJob.objects.create(release=release).send()
    audit(project, actor, "release.open", release=release.number, challenger=challenger.name)
    return release


@transaction.atomic
def start_from(*, candidate: Candidate, actor: str) -> None:
    """Names the model that a team has today. Later champions come through the gate."""
    candidate.project.lock()
    gated = [*OPEN, Status.PROMOTED, Status.ROLLED_BACK]
    if (
        candidate.adapter
        or candidate.based_on
        or candidate.project.releases.filter(status__in=gated).exists()
    ):
        raise Conflict(f"{candidate} can become the champion only through the gate.")
    set_champion(candidate=candidate, actor=actor)


def gate_finished_runs() -> None:
    for run in Run.objects.filter(state=State.DONE, for_gate=True):
        with transaction.atomic():
            run.project.lock()
            claimed = Run.objects.filter(pk=run.pk, for_gate=True).update(for_gate=False)
            if claimed and run.candidate and not run.candidate.tainted_by:
                # A test that is under way keeps its place. The run's page offers the gate later.
                with suppress(Conflict):
                    open_release(challenger=run.candidate, actor=GATE)


@transaction.atomic
def finish_offline(*, job: OfflineJob, finding: GateDecision) -> None:
    release = job.release
    status = finding.status
    release.project.lock()
    if status == Status.LIVE and release.rule.shadow_requests:
        status = Status.SHADOW
    if job.end(State.DONE):
        evidence = finding.evidence | {"reason": finding.reason}
        move(release, [Status.OFFLINE], status, finding.reason, offline=evidence)


def fail_releases_of_failed_jobs() -> None:
    for job in OfflineJob.objects.filter(state=State.FAILED, release__status=Status.OFFLINE):
        fail_offline(job=job)


@transaction.atomic
def fail_offline(*, job: OfflineJob) -> None:
    job.release.project.lock()
    move(job.release, [Status.OFFLINE], Status.FAILED, job.error)


def _is_automatic(release: Release) -> bool:
    paused = Champion.objects.get(project=release.project).promotion_paused
    return release.rule.auto_promote and not paused and not release.challenger.tainted_by


def check(*, release: Release) -> None:
    """Read the evidence and act on it. The test stays valid however often this is called."""
    if release.status == Status.SHADOW:
        _check_shadow(release)
    if (experiment := release.experiments.filter(active=True).first()) is None:
        return
    units.catch_up(experiment)
    units.start_grading(experiment=experiment)
    with transaction.atomic():
        release.project.lock()
        experiment.refresh_from_db()
        if not experiment.active:
            return
        finding = live.read(experiment)
        if not experiment.holdback:
            move(release, [Status.LIVE], finding.status, finding.reason, live=finding.evidence)
            if release.status == Status.PASSED and _is_automatic(release):
                promote(release=release, actor=GATE)
            return
        Release.objects.filter(pk=release.pk).update(holdback=finding.evidence)
        if finding.status == Status.ROLLED_BACK:
            roll_back(release=release, actor=GATE, reason=finding.reason)
        elif timezone.now() - experiment.started_at > _length_of_holdback(release):
            release.experiments.update(active=False)
        release.refresh_from_db()


def _length_of_holdback(release: Release) -> timedelta:
    """No unit has a value until its window closes."""
    return timedelta(hours=release.rule.holdback_hours) + units.window_of(release)


@transaction.atomic
def _check_shadow(release: Release) -> None:
    release.project.lock()
    finding = shadow.read(release)
    held = finding.status == Status.LIVE and not _is_automatic(release)
    status = Status.SHADOW if held else finding.status
    move(release, [Status.SHADOW], status, finding.reason, shadow=finding.evidence)


@transaction.atomic
def end_shadow(*, release: Release, actor: str) -> None:
    release.project.lock()
    if not move(release, [Status.SHADOW], Status.LIVE, f"{actor} started the live test.", actor):
        raise Conflict(f"Release {release.number} is not in the shadow stage.")


@transaction.atomic
def promote(*, release: Release, actor: str) -> None:
    release.project.lock()
    release.refresh_from_db()
    if not move(release, [Status.PASSED], Status.PROMOTED, release.reason, actor):
        raise Conflict(f"Release {release.number} is not waiting for approval. {release.reason}")


@transaction.atomic
def stop_release(*, release: Release, actor: str) -> None:
    release.project.lock()
    if not move(release, OPEN, Status.STOPPED, f"Stopped by {actor}.", actor):
        raise Conflict(f"Release {release.number} has already ended.")
    release.offline_job.cancel()


def overridable_to(release: Release) -> list[Status]:
    others = release.project.releases.filter(number__gt=release.number)
    done = (Status.PASSED, Status.PROMOTED, Status.ROLLED_BACK)
    if (
        release.status in done
        or others.exists()
        or champion_of(release.project) != release.champion
    ):
        return []
    return [Status.PROMOTED] if release.experiments.exists() else [Status.LIVE, Status.PROMOTED]


def override(*, release: Release, to: Status, reason: str, actor: str) -> None:
    """Overrules the evidence, but not the check that the adapter can be served."""
    if not (reason := storable_text(reason).strip()):
        raise UserError("An override needs a reason, which is kept with the release.")
    refusal = Conflict(
        f"Release {release.number} cannot be overridden so: send its challenger to the gate again."
    )
    if to not in overridable_to(release):
        raise refusal
    prepare(release.challenger)
    with transaction.atomic():
        release.project.lock()
        release.refresh_from_db()
        if to not in overridable_to(release):
            raise refusal
        entry = {"actor": actor, "to": to.value, "reason": reason, "overruled": release.reason}
        audit(
            release.project,
            actor,
            "release.override",
            release=release.number,
            to=to.value,
            reason=reason,
        )
        release.offline_job.cancel()
        said = f"{actor} overrode the gate: {reason}"
        overrides = [*release.overrides, entry]
        move(release, [Status(release.status)], to, said, actor, overrides=overrides)


def can_roll_back(release: Release) -> bool:
    later = release.project.releases.filter(number__gt=release.number, status=Status.PROMOTED)
    return release.status == Status.PROMOTED and not later.exists()


@transaction.atomic
def roll_back(*, release: Release, actor: str, reason: str = "") -> None:
    project = release.project
    project.lock()
    release.refresh_from_db()
    if not can_roll_back(release):
        raise Conflict(f"Release {release.number} is not the one that made the champion.")
    for under_way in project.releases.filter(status__in=OPEN):
        stop_release(release=under_way, actor=f"the rollback of release {release.number}")
    move(
        release, [Status.PROMOTED], Status.ROLLED_BACK, reason or f"Rolled back by {actor}.", actor
    )
    blamed = Q(pk=release.challenger_id)
    # A new prompt on the champion's own adapter casts no doubt on that adapter.
    if (adapter := release.challenger.adapter) and adapter != release.champion.adapter:
        blamed |= Q(adapter=adapter, based_on=None)
    project.candidates.filter(blamed).update(rolled_back=True)
    Champion.objects.filter(project=project, fallback=release.challenger).update(fallback=None)
    set_champion(candidate=release.champion, actor=actor)
    set_promotion_paused(project=project, paused=True, actor=actor)


def wanted_candidates(project_id: int) -> set[Candidate]:
    """Those that may get traffic, and the one that a rollback would bring back."""
    standing = Champion.objects.get(project=project_id)
    releases = Release.objects.filter(project=project_id)
    wanted = {standing.candidate, standing.fallback}
    wanted |= {release.challenger for release in releases.filter(status__in=OPEN)}
    wanted |= {release.champion for release in releases.filter(status=Status.PROMOTED)[:1]}
    return {it for it in wanted if it}
