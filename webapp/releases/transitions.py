"""A release's change of status, with all that goes with it."""

import secrets

from webapp.deployments.actions import set_champion
from webapp.projects.actions import audit
from webapp.releases.models import Experiment, Release
from webapp.releases.status import OPEN, Status

GATE = "the gate"


def move(
    release: Release,
    expected: list[Status],
    status: Status,
    reason: str,
    actor: str = GATE,
    **evidence: object,
) -> bool:
    """Hold the project's lock. False where the release has moved on meanwhile."""
    release.refresh_from_db()
    if (before := release.status) not in expected:
        return False
    Release.objects.filter(pk=release.pk).update(status=status, reason=reason, **evidence)
    release.refresh_from_db()
    if status != before:
        release.experiments.update(active=False)
        _enter(release, actor)
        audit(release.project, actor, f"release.{status}", release=release.number)
        _announce(release, actor)
    return True


def _enter(release: Release, actor: str) -> None:
    project = release.project
    rule = release.rule
    sample = project.queues.filter(name=f"Release {release.number}: random sample", closed=False)
    if release.status == Status.LIVE:
        release.experiments.create(salt=release.salt, percent=rule.ramp_percent[0])
    elif release.status == Status.PROMOTED:
        set_champion(candidate=release.challenger, actor=actor)
        Experiment.objects.filter(release__project=project).update(active=False)
        if share := rule.holdback_percent:
            # As many users on the new champion are the other arm.
            release.experiments.create(holdback=True, salt=secrets.token_hex(16), percent=2 * share)
    if not release.experiments.filter(active=True).exists():
        sample.update(closed=release.status not in OPEN)
    elif rule.live_metric == "reviewers" and not sample.exists():
        project.queues.create(
            name=f"Release {release.number}: random sample",
            filter={"release": str(release.number)},
            random_percent=100,
        )


def _announce(release: Release, actor: str) -> None:
    release.project.refresh_from_db()
    if release.project.preferences.release_webhook:
        event = {"type": f"release.{release.status}", "release": release.number, "actor": actor}
        event |= {"champion": release.champion.name, "challenger": release.challenger.name}
        event |= {"text": release.reason, "interval": release.live.get("interval")}
        release.announcements.create(event=event).send()
