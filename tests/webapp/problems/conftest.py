import pytest

from tests.webapp.problems.traffic import REFUND, SPANISH, bad, search, send


@pytest.fixture
def found(project):
    """The problem of refunds, and the problem of Spanish."""
    send(project, bad(REFUND), "Can I send back these shoes?", "I have refunded them.")
    send(project, bad(SPANISH, "user"), reply="Ya va.")
    return search(project)
