"""Creates a project with what it needs from several apps: a champion, a rubric and a key."""

from django.conf import settings
from django.db import transaction

from webapp.deployments.actions import UPSTREAM_KEY, create_first_champion
from webapp.projects.actions import create_api_key, create_project
from webapp.projects.models import Project, Scope
from webapp.releases.rule import NEW_PROJECT_PREFERENCES
from webapp.rubrics.actions import first_rubric, save_rubric


@transaction.atomic
def start_project(
    *, name: str, actor: str, base_model: str = "", upstream: str = "", key_variable: str = ""
) -> tuple[Project, str]:
    """Create a project, and return it with an API key that has every scope."""
    if settings.UPSTREAM and not upstream:
        upstream = settings.UPSTREAM
        key_variable = UPSTREAM_KEY
    project = create_project(name=name, preferences=NEW_PROJECT_PREFERENCES, actor=actor)
    create_first_champion(
        project=project,
        model=base_model or settings.BASE_MODEL,
        url=upstream,
        key_variable=key_variable,
    )
    save_rubric(project=project, rubric=first_rubric(project), actor=actor)
    return project, create_api_key(project=project, name="first", scopes=Scope.values, actor=actor)


def unused_name(stem: str) -> str:
    """Return `stem`, or the first of `stem-2`, `stem-3` and so on that no project has."""
    taken = set(Project.objects.values_list("name", flat=True))
    name = stem
    number = 1
    while name in taken:
        number += 1
        name = f"{stem}-{number}"
    return name
