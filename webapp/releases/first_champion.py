"""Lets a team name the model that it has today, before any release has made a champion."""

from django.db import transaction

from webapp.core.errors import Conflict
from webapp.deployments.actions import set_champion
from webapp.deployments.answer_check import check_answers
from webapp.deployments.models import Candidate
from webapp.projects.models import Project
from webapp.releases.status import OPEN, Status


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
