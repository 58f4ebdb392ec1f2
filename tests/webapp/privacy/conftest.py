import pytest

from webapp.core import spool


@pytest.fixture
def no_wait_for_spool(monkeypatch):
    """Requests do not wait for a spooled call that the test holds back."""
    monkeypatch.setattr(spool, "_READER_WAITS_SECONDS", 0)
