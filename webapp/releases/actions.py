"""What an admin can do with a release. The gate also opens, promotes and rolls back."""

import secrets

from django.db import transaction
from django.db.models import Q

from learning.errors import UserError
from learning.types.json_values import storable_text
from webapp.core.errors import Conflict
from webapp.deployments.actions import set_champion, set_promotion_paused
from webapp.deployments.answer_check import check_answers
from webapp.deployments.models import Candidate, Champion, champion_of
from webapp.deployments.reconciler import prepare_for_traffic
from webapp.projects.actions import audit
from webapp.releases.evidence import GateOverride
from webapp.releases.models import OfflineJob, Release
from webapp.releases.rule import preferences_of
from webapp.releases.status import OPEN, Status
from webapp.releases.transitions import change_status
from webapp.rubrics.models import current_rubric

MAX_OVERRIDE_REASON_LENGTH = 2000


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


@transaction.atomic
def end_shadow(*, release: Release, actor: str) -> None:
    """Move from SHADOW to LIVE at an admin's request."""
    release.project.lock()
    reason = f"{actor} started the live test."
    if not change_status(
        release, expected=[Status.SHADOW], status=Status.LIVE, reason=reason, actor=actor
    ):
        raise Conflict(f"Release {release.number} is not in the shadow stage.")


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
