"""Everything that changes a release's status, in the order of the gate's stages."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.core.jobs import State
from webapp.deployments.actions import set_champion, set_promotion_paused
from webapp.deployments.answer_check import check_answers
from webapp.deployments.models import Candidate, Champion, champion_of
from webapp.deployments.reconciler import prepare_for_traffic
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.releases.evidence import GateOverride, OfflineEvidence, OfflineVerdict
from webapp.releases.live import units
from webapp.releases.live.grading_schedule import start_grading
from webapp.releases.live.progress import decide_experiment
from webapp.releases.models import Experiment, OfflineJob, Release
from webapp.releases.rule import preferences_of
from webapp.releases.shadow import decide_shadow
from webapp.releases.status import OPEN, GateDecision, Status
from webapp.releases.transitions import GATE, change_status
from webapp.rubrics.models import current_rubric
from webapp.training.models import Run

MAX_OVERRIDE_REASON_LENGTH = 2000

# Opening a release


@transaction.atomic
def open_release(*, challenger: Candidate, actor: str, offline_only: bool = False) -> Release:
    """Send a candidate to the gate, and start its offline comparison.

    With `offline_only`, the release ends after that comparison, and no user meets the candidate.
    """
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
        offline_only=offline_only,
        reason="Champion and challenger are answering the held-out tasks.",
    )
    OfflineJob.objects.create(release=release).send()
    audit(project, actor, "release.open", release=release.number, challenger=challenger.name)
    return release


def gate_finished_runs() -> None:
    """Open a release for each finished run that asked for one, as soon as no other is open."""
    for run in Run.objects.filter(state=State.DONE, for_gate=True).order_by("number"):
        _gate_run(run)


@transaction.atomic
def _gate_run(run: Run) -> None:
    project = run.project
    project.lock()
    row = Run.objects.filter(pk=run.pk, for_gate=True)
    if not row.exists():
        return

    candidate = run.candidate
    was_sent_by_hand = project.releases.filter(challenger=candidate, offline_only=False).exists()
    if candidate is None or candidate.removed_at or was_sent_by_hand:
        row.update(for_gate=False)
        return

    # If an admin has approved a champion with the same doubt, no later run could be free of it.
    rolled_back = candidate.tainted_by
    if rolled_back and rolled_back != champion_of(project).tainted_by:
        reason = (
            f"{candidate} did not go to the gate, because it descends from {rolled_back}, which "
            "was rolled back."
        )
        row.update(for_gate=False, missed_gate=reason)
    elif not project.releases.filter(status__in=OPEN).exists():
        row.update(for_gate=False)
        open_release(challenger=candidate, actor=GATE)


# The offline comparison


@transaction.atomic
def finish_offline(*, job: OfflineJob, decision: GateDecision[OfflineEvidence]) -> None:
    """Move from OFFLINE to SHADOW or LIVE, or end the release as REJECTED or INCONCLUSIVE.

    A release that was to be compared offline only, and passes, ends as STOPPED.
    """
    release = job.release
    release.project.lock()
    if not job.end(State.DONE):
        return

    status = decision.status
    reason = decision.reason
    if status == Status.LIVE and release.offline_only:
        status = Status.STOPPED
        reason = f"It passed the offline comparison, and no live test was asked for. {reason}"
    elif status == Status.LIVE and release.rule.shadow_requests:
        status = Status.SHADOW
    conclusion = {"reason": decision.reason, "verdict": _offline_verdict(decision)}
    evidence = decision.evidence.model_copy(update=conclusion)
    change_status(
        release,
        expected=[Status.OFFLINE],
        status=status,
        reason=reason,
        offline=evidence.as_json(),
    )


def _offline_verdict(decision: GateDecision[OfflineEvidence]) -> OfflineVerdict:
    if decision.status == Status.REJECTED:
        return "failed"
    if decision.status == Status.INCONCLUSIVE:
        return "inconclusive"
    return decision.evidence.verdict or "passed"


def fail_releases_of_failed_jobs() -> None:
    """Move from OFFLINE to FAILED wherever the comparison's job has failed."""
    failed_jobs = OfflineJob.objects.filter(state=State.FAILED, release__status=Status.OFFLINE)
    for job in failed_jobs:
        with transaction.atomic():
            job.release.project.lock()
            change_status(
                job.release, expected=[Status.OFFLINE], status=Status.FAILED, reason=job.error
            )


# The shadow stage, the live test and the holdback


def advance_release(*, release: Release) -> None:
    """Read the evidence from live traffic, and act on it.

    The statistics stay valid however often this is called.
    """
    if release.status == Status.SHADOW:
        _check_shadow(release)

    experiment = release.experiments.filter(active=True).first()
    if experiment is None:
        return
    units.catch_up(experiment)
    start_grading(experiment=experiment)

    with transaction.atomic():
        release.project.lock()
        experiment.refresh_from_db()
        if not experiment.active:
            return
        if experiment.holdback:
            _check_holdback(release, experiment)
        else:
            _check_live_test(release, experiment)


@transaction.atomic
def _check_shadow(release: Release) -> None:
    """Stay in SHADOW, or move to LIVE or REJECTED."""
    release.project.lock()
    decision = decide_shadow(release)
    status = decision.status
    if status == Status.LIVE and not _needs_no_approval(release):
        # It waits for an admin to call `end_shadow`.
        status = Status.SHADOW
    change_status(
        release,
        expected=[Status.SHADOW],
        status=status,
        reason=decision.reason,
        shadow=decision.evidence.as_json(),
    )


@transaction.atomic
def end_shadow(*, release: Release, actor: str) -> None:
    """Move from SHADOW to LIVE at an admin's request."""
    release.project.lock()
    reason = f"{actor} started the live test."
    if not change_status(
        release, expected=[Status.SHADOW], status=Status.LIVE, reason=reason, actor=actor
    ):
        raise Conflict(f"Release {release.number} is not in the shadow stage.")


def _check_live_test(release: Release, experiment: Experiment) -> None:
    """Stay in LIVE, or move to PASSED, REJECTED or INCONCLUSIVE."""
    decision = decide_experiment(experiment)
    change_status(
        release,
        expected=[Status.LIVE],
        status=decision.status,
        reason=decision.reason,
        live=decision.evidence.as_json(),
    )
    if release.status == Status.PASSED and _needs_no_approval(release):
        promote(release=release, actor=GATE)


def _check_holdback(release: Release, experiment: Experiment) -> None:
    """Stay in PROMOTED, or roll back. The holdback ends by itself when its time is up."""
    decision = decide_experiment(experiment)
    Release.objects.filter(pk=release.pk).update(holdback=decision.evidence.as_json())

    # No unit has a value until its window closes, so the holdback lasts that much longer.
    duration = timedelta(hours=release.rule.holdback_hours) + release.rule.window
    if decision.status == Status.ROLLED_BACK:
        roll_back(release=release, actor=GATE, reason=decision.reason)
    elif timezone.now() - experiment.started_at > duration:
        release.experiments.update(active=False)
    release.refresh_from_db()


def _needs_no_approval(release: Release) -> bool:
    paused = Champion.objects.get(project=release.project).promotion_paused
    return release.rule.auto_promote and not paused and not release.challenger.tainted_by


# Promotion and rollback


@transaction.atomic
def promote(*, release: Release, actor: str) -> None:
    """Move from PASSED to PROMOTED. `change_status` then makes the challenger the champion."""
    release.project.lock()
    release.refresh_from_db()
    promoted = change_status(
        release,
        expected=[Status.PASSED],
        status=Status.PROMOTED,
        reason=release.reason,
        actor=actor,
    )
    if not promoted:
        raise Conflict(f"Release {release.number} is not waiting for approval. {release.reason}")


def can_roll_back(release: Release) -> bool:
    """Say whether this is the release that made the present champion."""
    later_promotions = release.project.releases.filter(
        number__gt=release.number,
        status=Status.PROMOTED,
    )
    return release.status == Status.PROMOTED and not later_promotions.exists()


@transaction.atomic
def roll_back(*, release: Release, actor: str, reason: str = "") -> None:
    """Move from PROMOTED to ROLLED_BACK, restore the old champion, and pause auto-promotion."""
    project = release.project
    project.lock()
    release.refresh_from_db()
    if not can_roll_back(release):
        raise Conflict(f"Release {release.number} is not the one that made the champion.")

    for under_way in project.releases.filter(status__in=OPEN):
        stop_release(release=under_way, actor=f"the rollback of release {release.number}")
    change_status(
        release,
        expected=[Status.PROMOTED],
        status=Status.ROLLED_BACK,
        reason=reason or f"Rolled back by {actor}.",
        actor=actor,
    )

    blamed = Q(pk=release.challenger_id)
    adapter = release.challenger.adapter
    # A new prompt on the champion's own adapter casts no doubt on that adapter.
    if adapter and adapter != release.champion.adapter:
        blamed |= Q(adapter=adapter, based_on=None)
    project.candidates.filter(blamed).update(rolled_back=True)

    Champion.objects.filter(project=project, fallback=release.challenger).update(fallback=None)
    set_champion(candidate=release.champion, actor=actor)
    set_promotion_paused(project=project, paused=True, actor=actor)


# What an admin can do in spite of the gate


@transaction.atomic
def stop_release(*, release: Release, actor: str) -> None:
    """Move from any open status to STOPPED."""
    release.project.lock()
    reason = f"Stopped by {actor}."
    if not change_status(release, expected=OPEN, status=Status.STOPPED, reason=reason, actor=actor):
        raise Conflict(f"Release {release.number} has already ended.")
    release.offline_job.cancel()


def overridable_to(release: Release) -> list[Status]:
    """Return the statuses to which an admin may move the release against its evidence."""
    if release.status in (Status.PASSED, Status.PROMOTED, Status.ROLLED_BACK):
        return []
    later_releases = release.project.releases.filter(number__gt=release.number)
    if later_releases.exists() or champion_of(release.project) != release.champion:
        return []
    if release.experiments.exists():
        # A release has only one live test.
        return [Status.PROMOTED]
    return [Status.LIVE, Status.PROMOTED]


def override(*, release: Release, to: Status, reason: str, actor: str) -> None:
    """Move to LIVE or PROMOTED whatever the evidence says, if the challenger can be served."""
    reason = storable_text(reason).strip()
    if not reason:
        raise UserError("An override needs a reason, which is kept with the release.")
    _check_overridable(release, to)
    # Loading an adapter is slow, so it is done before the lock is taken.
    prepare_for_traffic(release.challenger)
    if not release.challenger.adapter:
        check_answers(release.challenger, may_be_down=True)

    with transaction.atomic():
        release.project.lock()
        release.refresh_from_db()
        _check_overridable(release, to)
        entry = GateOverride(actor=actor, to=to.value, reason=reason, overruled=release.reason)
        audit(
            release.project,
            actor,
            "release.override",
            release=release.number,
            to=to.value,
            reason=reason,
        )
        release.offline_job.cancel()
        change_status(
            release,
            expected=[Status(release.status)],
            status=to,
            reason=f"{actor} overrode the gate: {reason}",
            actor=actor,
            overrides=[*release.overrides, entry.as_json()],
        )


def _check_overridable(release: Release, to: Status) -> None:
    if to not in overridable_to(release):
        raise Conflict(
            f"Release {release.number} cannot be overridden so: "
            "send its challenger to the gate again.",
        )


def is_derived(candidate: Candidate) -> bool:
    """Say whether a candidate has an adapter, or is a variant of another candidate."""
    return bool(candidate.adapter or candidate.based_on)


def can_set_first_champion(project: Project) -> bool:
    """Say whether no release is under way, and none has ever made a champion."""
    statuses = [*OPEN, Status.PROMOTED, Status.ROLLED_BACK]
    return not project.releases.filter(status__in=statuses).exists()


def set_first_champion(*, candidate: Candidate, actor: str) -> None:
    """Name the model that a team has today, if it answers. Later ones come through the gate."""
    _check_first_champion(candidate)
    # A team may start its own server later, and that server's health is watched.
    check_answers(candidate, may_be_down=not candidate.endpoint.external)

    with transaction.atomic():
        candidate.project.lock()
        _check_first_champion(candidate)
        set_champion(candidate=candidate, actor=actor)


def _check_first_champion(candidate: Candidate) -> None:
    if is_derived(candidate) or not can_set_first_champion(candidate.project):
        raise Conflict(f"{candidate} can become the champion only through the gate.")


# What the model servers must hold


def wanted_candidates(project_id: int) -> set[Candidate]:
    """Return the candidates that may get traffic, and the one that a rollback would restore."""
    champion = Champion.objects.get(project=project_id)
    wanted = {champion.candidate}
    if champion.fallback:
        wanted.add(champion.fallback)

    releases = Release.objects.filter(project=project_id)
    for release in releases.filter(status__in=OPEN):
        wanted.add(release.challenger)
    if last_promotion := releases.filter(status=Status.PROMOTED).first():
        wanted.add(last_promotion.champion)
    return wanted
