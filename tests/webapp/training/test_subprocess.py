import os
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from django.db import InterfaceError, OperationalError, connection

from tests.support import wait_for
from tests.webapp.helpers import store_corrected
from tests.webapp.training.running import claimed_run
from webapp.training import __main__ as trainer_process
from webapp.training.models import Run


@pytest.mark.django_db(transaction=True)
def test_a_trainer_that_is_slow_to_start_is_not_taken_for_dead(project, settings, monkeypatch):
    settings.HEARTBEAT_SECONDS = 0.01
    store_corrected(project, 10)
    run = claimed_run(project)
    Run.objects.update(state="queued")
    beats = []

    def never_start(*_, **__):
        first = Run.objects.get().heartbeat_at
        beats.append(wait_for(lambda: Run.objects.filter(heartbeat_at__gt=first).count(), 30))
        return SimpleNamespace(returncode=os.EX_TEMPFAIL)

    monkeypatch.setattr("subprocess.run", never_start)
    Run.perform(run.pk)
    assert beats == [1]


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("error", [OperationalError, InterfaceError])
@pytest.mark.parametrize("failing_query", [1, 2])
def test_a_trainer_that_starts_while_the_database_is_away_leaves_its_run_to_be_sent_again(
    project, monkeypatch, error, failing_query
):
    store_corrected(project, 10)
    run = claimed_run(project)
    queries = []

    def fail_once(execute, *query):
        queries.append(query)
        if len(queries) == failing_query:
            raise error
        return execute(*query)

    monkeypatch.setattr("sys.argv", ["trainer", "Run", str(run.pk), str(run.attempt)])
    # These would change the whole test process.
    monkeypatch.setattr(trainer_process, "set_up_django", lambda: None)
    monkeypatch.setattr(trainer_process, "long_lived_objects", nullcontext)
    monkeypatch.setattr("learning.hardware.keep_freed_memory", lambda: None)
    with connection.execute_wrapper(fail_once), pytest.raises(SystemExit) as ended:
        trainer_process.main()
    run.refresh_from_db()
    assert (ended.value.code, run.state) == (os.EX_TEMPFAIL, "running")
