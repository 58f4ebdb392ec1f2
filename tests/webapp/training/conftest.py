import pytest


@pytest.fixture(autouse=True)
def own_data_folder(settings, tmp_path):
    """Run ids come again in each test, so their folders must not."""
    settings.HOME = tmp_path
