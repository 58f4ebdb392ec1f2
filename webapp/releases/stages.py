"""The steps that the gate takes by itself, in the order of its stages."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from webapp.core.jobs import State
from webapp.deployments.models import Champion, champion_of
from webapp.releases.actions import open_release, promote, roll_back
from webapp.releases.evidence import OfflineEvidence, OfflineVerdict
from webapp.releases.live import units
from webapp.releases.live.grading_schedule import start_grading
from webapp.releases.live.progress import decide_experiment
from webapp.releases.models import Experiment, OfflineJob, Release
from webapp.releases.shadow import decide_shadow
from webapp.releases.status import OPEN, GateDecision, Status
from webapp.releases.transitions import GATE, change_status
from webapp.training.models import Run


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
