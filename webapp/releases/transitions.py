"""A release's change of status, with all that goes with it."""

import secrets

from webapp.deployments.actions import set_champion
from webapp.projects.actions import audit
from webapp.releases.evidence import ReleaseEvent
from webapp.releases.models import Experiment, Release
from webapp.releases.status import OPEN, Status

GATE = "the gate"
"""The actor of a change that no person made."""


def change_status(
    release: Release,
    expected: list[Status],
    status: Status,
    reason: str,
    actor: str = GATE,
    **fields: object,
) -> bool:
    """Give the release this status, reason and `fields`, if its status is an expected one.

    Return False, and change nothing, if it has moved on meanwhile. A stage that goes on passes the
    present status, which only stores its reason and evidence. The caller holds the project's lock.
    """
    release.refresh_from_db()
    previous_status = release.status
    if previous_status not in expected:
        return False

    Release.objects.filter(pk=release.pk).update(status=status, reason=reason, **fields)
    release.refresh_from_db()
    if status == previous_status:
        return True

    release.experiments.update(active=False)
    if status == Status.LIVE:
        _start_live_test(release)
    elif status == Status.PROMOTED:
        _make_champion(release, actor)
    _update_review_queue(release)
    audit(release.project, actor, f"release.{status}", release=release.number)
    _announce(release, actor)
    return True


def _start_live_test(release: Release) -> None:
    release.experiments.create(salt=release.salt, percent=release.rule.ramp_percent[0])


def _make_champion(release: Release, actor: str) -> None:
    """Serve the challenger, and replace any earlier release's holdback with this one's."""
    set_champion(candidate=release.challenger, actor=actor)
    Experiment.objects.filter(release__project=release.project).update(active=False)

    holdback_percent = release.rule.holdback_percent
    if holdback_percent:
        release.experiments.create(
            holdback=True,
            salt=secrets.token_hex(16),
            # The other arm is as many users again, on the new champion.
            percent=2 * holdback_percent,
        )


def _update_review_queue(release: Release) -> None:
    """Open the queue in which reviewers rate an experiment's calls, or close it at the end."""
    name = f"Release {release.number}: random sample"
    open_queue = release.project.queues.filter(name=name, closed=False)
    if not release.experiments.filter(active=True).exists():
        open_queue.update(closed=release.status not in OPEN)
    elif release.rule.live_metric == "reviewers" and not open_queue.exists():
        release.project.queues.create(
            name=name,
            filter={"release": str(release.number)},
            random_percent=100,
        )


def _announce(release: Release, actor: str) -> None:
    release.project.refresh_from_db()
    if not release.project.preferences.release_webhook:
        return
    event = ReleaseEvent(
        type=f"release.{release.status}",
        release=release.number,
        actor=actor,
        champion=release.champion.name,
        challenger=release.challenger.name,
        text=release.reason,
        interval=release.live_evidence.interval,
    )
    release.announcements.create(event=event.as_json()).send()
