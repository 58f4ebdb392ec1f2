from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.utils import timezone

from tests.support import wait_for
from webapp.deployments.models import Replica
from webapp.deployments.replica_claims import claiming


def is_free(replica):
    with claiming(replica) as is_claimed:
        return is_claimed


@pytest.mark.django_db(transaction=True)
def test_a_claim_that_was_not_given_back_ends_when_a_job_would_be_stranded(
    project, settings, monkeypatch
):
    def database_is_away(*_):
        raise OperationalError

    replica = Replica.objects.get()
    claim = claiming(replica)
    assert claim.__enter__()
    with connection.execute_wrapper(database_is_away), pytest.raises(OperationalError):
        claim.__exit__(None, None, None)
    assert not is_free(replica)

    later = timezone.now() + timedelta(seconds=settings.STRANDED_SECONDS)
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert is_free(replica)


@pytest.mark.django_db(transaction=True)
def test_a_slow_check_keeps_its_claim_until_it_ends(project, settings):
    settings.HEARTBEAT_SECONDS = 0.01
    replica = Replica.objects.get()
    with claiming(replica):
        first_end = Replica.objects.get().claimed_until
        wait_for(lambda: Replica.objects.get().claimed_until > first_end)
        assert not is_free(replica)
    assert is_free(replica)
