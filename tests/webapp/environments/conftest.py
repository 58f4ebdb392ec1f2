import pytest

from webapp.onboarding import start_project


@pytest.fixture
def started(db, agent_model, agent_url, settings, tmp_path):
    settings.HOME = tmp_path
    return start_project(name="shop", actor="test", base_model=agent_model, upstream=agent_url)
