"""Starts a leaderboard."""

from django.db import transaction

from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE
from webapp.deployments.models import candidate_named
from webapp.leaderboard.models import Leaderboard
from webapp.leaderboard.records import LeaderboardRequest
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.rubrics.models import current_rubric


@transaction.atomic
def start_leaderboard(*, project: Project, request: LeaderboardRequest, actor: str) -> Leaderboard:
    """Queue the measuring of the candidates. A project runs one leaderboard at a time."""
    project.lock()
    if project.leaderboards.filter(state__in=ACTIVE).exists():
        raise Conflict("A comparison is under way: wait for it, or cancel it.")

    distinct_names = dict.fromkeys(request.candidates)
    names = [candidate_named(project, name).name for name in distinct_names]
    stored_request = request.model_copy(update={"candidates": names}).model_dump()
    audit(project, actor, "leaderboard.start", **stored_request)

    leaderboard = project.leaderboards.create(
        rubric_version=current_rubric(project),
        asked=stored_request,
    )
    leaderboard.send()
    return leaderboard
