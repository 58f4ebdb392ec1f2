"""End users' thumbs, which train only once an admin has said so."""

from django.db import transaction

from webapp.projects.actions import set_preferences
from webapp.projects.models import Project
from webapp.traces.models import Source


def thumbs_train(project: Project) -> bool:
    """Say whether the project's runs train on end users' thumbs."""
    return Source.USER in project.preferences.training_sources


def has_unused_thumbs(project: Project) -> bool:
    """Say whether turning thumbs on would add any label. A live test's feedback never trains."""
    thumbs = project.labels.filter(source=Source.USER, evidence=False, trace__isnull=False)
    return not thumbs_train(project) and thumbs.exists()


@transaction.atomic
def train_on_thumbs(*, project: Project, actor: str) -> None:
    """Add end users to the sources whose labels train."""
    # Another admin may have saved other preferences since this request read them.
    project.lock()
    project.refresh_from_db()
    if thumbs_train(project):
        return

    sources = [*project.preferences.training_sources, Source.USER.value]
    preferences = project.preferences.model_copy(update={"training_sources": sources})
    set_preferences(project=project, preferences=preferences, actor=actor)
