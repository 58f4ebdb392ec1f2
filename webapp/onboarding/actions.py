"""A new project needs something from several stages, so it is made here, outside them."""

import itertools

from django.conf import settings
from django.db import transaction

from learning.rewards.terms import default_rubric
from webapp.deployments.actions import UPSTREAM_KEY, create_first_champion
from webapp.projects.actions import create_api_key, create_project
from webapp.projects.models import Project, Scope
from webapp.releases.rule import FOR_NEW_PROJECTS
from webapp.rubrics.actions import save_rubric


@transaction.atomic
def start_project(
    *, name: str, actor: str, base_model: str = "", upstream: str = "", key_variable: str = ""
) -> tuple[Project, str]:
    """The project, and a key with every scope."""
    if settings.UPSTREAM and not upstream:
        upstream = settings.UPSTREAM
        key_variable = UPSTREAM_KEY
    project = create_project(name=name, preferences=FOR_NEW_PROJECTS, actor=actor)
    create_first_champion(
        project=project,
        model=base_model or settings.BASE_MODEL,
        url=upstream,
        key_variable=key_variable,
    )
    save_rubric(project=project, rubric=default_rubric(), actor=actor)
    return project, create_api_key(project=project, name="first", scopes=Scope.values, actor=actor)


def unused_name(stem: str) -> str:
    taken = set(Project.objects.values_list("name", flat=True))
    names = (stem if number == 1 else f"{stem}-{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken)
