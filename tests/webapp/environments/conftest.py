import pytest

from webapp.environments.models import Setup
from webapp.onboarding.actions import start_project


@pytest.fixture
def started(db, agent_model, agent_url, settings, tmp_path):
    settings.HOME = tmp_path
    project, key = start_project(
        name="shop", actor="test", base_model=agent_model, upstream=agent_url
    )
    Setup.objects.create(project=project, episodes_by_default=True)
    return project, key
