"""Asks for a leaderboard."""

from django.db import transaction
from pydantic import Field

from learning.rewards.terms import Text
from webapp.core.errors import Conflict
from webapp.core.jobs import ACTIVE
from webapp.core.requests import StrictRequest
from webapp.deployments.models import candidate_named
from webapp.leaderboard.models import Leaderboard
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.releases.status import MIN_TASKS
from webapp.rubrics.models import current_rubric


class BoardRequest(StrictRequest):
    candidates: list[Text] = Field(min_length=1, max_length=20)
    tasks: int = Field(200, ge=MIN_TASKS, le=1000, description="At most.")
    samples: int = Field(4, ge=0, le=32, description="The k of pass@k. 0 skips sampling.")
    hourly_price: float | None = Field(None, gt=0, le=1e6, description="Of your own model server.")


@transaction.atomic
def start_board(*, project: Project, asked: BoardRequest, actor: str) -> Leaderboard:
    project.lock()
    if project.leaderboards.filter(state__in=ACTIVE).exists():
        raise Conflict("A comparison is under way: wait for it, or cancel it.")
    names = [candidate_named(project, name).name for name in dict.fromkeys(asked.candidates)]
    stored = asked.model_dump() | {"candidates": names}
    audit(project, actor, "leaderboard.start", **stored)
    (
        job := project.leaderboards.create(rubric_version=current_rubric(project), asked=stored)
    ).send()
    return job
