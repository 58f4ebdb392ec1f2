import pytest

from tests.webapp.storage.machines import use_store
from webapp.core.storage.files import store


@pytest.fixture(autouse=True)
def own_data_folder(settings, tmp_path):
    settings.HOME = tmp_path / "home"
    settings.HOME.mkdir()
    settings.STORE_PATIENCE_SECONDS = 0


@pytest.fixture
def new_url(garage, monkeypatch):
    """An empty prefix, with the keys to it. The test's process is not switched to it yet."""
    url = garage.new_url()
    for name, value in garage.environment(url).items():
        monkeypatch.setenv(name, value)
    # botocore waits for up to a second before its second attempt.
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)
    return url


@pytest.fixture
def bucket(new_url, settings, tmp_path):
    use_store(settings, new_url)
    settings.ADAPTER_FOLDER = str(tmp_path / "server")
    return store()
