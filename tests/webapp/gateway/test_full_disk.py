import errno
from contextlib import contextmanager

import httpx
import openai
import pytest
from django.db import OperationalError
from django.test import Client
from starlette.applications import Starlette

from tests.support import serving, wait_for
from tests.webapp.gateway.asking import ask, provider
from tests.webapp.privacy.erasing import erased
from webapp.core import disk_full, spool
from webapp.gateway import held_calls, recorder
from webapp.gateway.routes import Gateway
from webapp.operations.monitoring import Monitor
from webapp.projects.models import User


@pytest.fixture
def start(start_gateway, api, monkeypatch):
    """Starts a gateway with its probes, and gives a client of each."""
    monkeypatch.setattr(recorder, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(recorder, "_WORKER_HEAD_START_SECONDS", 0.1)

    @contextmanager
    def start():
        gateway = Gateway()
        routes = [*gateway.routes, *Monitor(gateway.recorder).routes]
        app = Starlette(routes=routes, lifespan=gateway.lifespan)
        with serving(app) as url, httpx.Client(base_url=url) as probes:
            yield openai.OpenAI(base_url=f"{url}/v1", api_key=api.key, max_retries=0), probes

    return start


@contextmanager
def full_disk(*, database_too=True):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def database_full(**_):
        raise OperationalError("database or disk is full")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool.Writer, "append", no_space)
        patch.setattr(disk_full, "has_room", lambda: False)
        patch.setattr(disk_full, "database_shares_disk", lambda: database_too)
        if database_too:
            patch.setattr(recorder, "ingest", database_full)
        yield


def metric(probes, name):
    lines = probes.get("/metrics").text.splitlines()
    [line] = [line for line in lines if line.startswith(f"tracewheel_{name} ")]
    return float(line.split()[1])


def words_on_page(client):
    return " ".join(client.get("/p/shop/connect/").text.split())


def test_a_database_on_another_disk_has_the_call_before_its_reply(start, project, settings):
    settings.REFUSE_WHEN_DISK_FULL = True
    with start() as (client, probes), full_disk(database_too=False):
        reply = ask(client)
        assert project.traces.get().external_id == reply.id
        assert metric(probes, "unspooled_calls_total") == 1
        assert metric(probes, "disk_full") == 1
        assert probes.get("/readyz").status_code == 200


def test_calls_wait_loudly_in_memory_until_there_is_room(start, project, signed_in, caplog):
    viewer = signed_in("viewer")
    with start() as (client, probes):
        with full_disk():
            ids = {ask(client, user=f"u{number}").id for number in range(3)}
            ready = probes.get("/readyz")
            assert (ready.status_code, "disk is full" in ready.text) == (503, True)
            assert metric(probes, "calls_in_memory") == 3
            assert "3 gateway calls are only in memory" in words_on_page(viewer)
            assert "held only in memory" in caplog.text

        wait_for(lambda: project.traces.count() == 3 and probes.get("/readyz").is_success, 30)
        assert set(project.traces.values_list("external_id", flat=True)) == ids
        assert metric(probes, "lost_calls_total") == 0
        assert "disk" not in words_on_page(viewer)


def test_an_erased_users_calls_are_dropped_when_they_leave_memory(start, project, api):
    with start() as (client, probes):
        with full_disk():
            ask(client, user="ada")
            kept = ask(client, user="bo")
            number = erased(api, "ada")["id"]

        wait_for(lambda: project.traces.exists() and probes.get("/readyz").is_success, 30)
    assert [trace["id"] for trace in api.traces()] == [kept.id]
    assert api.get(f"/erasures/{number}").json()["late_calls"] == 1


def test_lost_calls_are_counted_until_an_admin_dismisses_them(
    start, signed_in, monkeypatch, caplog
):
    with full_disk(), start() as (client, probes):
        ask(client)
        monkeypatch.setattr(held_calls, "_MAX_BYTES", 0)
        overflow = ask(client)
        assert metric(probes, "lost_calls_total") == 1
    assert f"The call {overflow.id} is lost" in caplog.text
    assert "still full: 1" in caplog.text

    viewer = signed_in("viewer")
    assert "2 gateway calls were answered and lost" in words_on_page(viewer)
    assert viewer.post("/operations/lost-calls/dismiss/").status_code == 403
    admin = Client()
    admin.force_login(User.objects.create_superuser("root"))
    admin.post("/operations/lost-calls/dismiss/")
    assert "answered and lost" not in words_on_page(viewer)


def test_calls_that_a_killed_process_held_count_as_lost(settings, tmp_path):
    settings.HOME = tmp_path
    assert disk_full.has_room()
    tally = disk_full.Tally("held")
    tally.add(7)
    assert (disk_full.disk_state().held_calls, disk_full.disk_state().lost_calls) == (7, 0)
    # This frees the file's lock, as the end of a process does.
    tally._forget_file()
    assert (disk_full.disk_state().held_calls, disk_full.disk_state().lost_calls) == (0, 7)
    assert spool.waiting() == []


def test_an_operator_can_have_calls_refused_instead(start, api, settings):
    settings.REFUSE_WHEN_DISK_FULL = True
    with provider(api) as paid, start() as (client, probes):
        api.post("/champion", {"candidate": "paid"}, "PUT")
        with full_disk():
            for _ in range(3):
                with pytest.raises(openai.InternalServerError, match="disk is full") as refusal:
                    ask(client)
                assert refusal.value.status_code == 503
                assert refusal.value.response.headers["Retry-After"] == "5"
            assert len(paid.requests) == 1
            assert metric(probes, "refused_calls_total") == 3
            assert probes.get("/readyz").status_code == 503

        wait_for(lambda: probes.get("/readyz").is_success, 30)
        reply = ask(client)
        assert [trace["id"] for trace in wait_for(api.traces, 30)] == [reply.id]


def test_a_refused_stream_ends_in_an_error(start, settings):
    settings.REFUSE_WHEN_DISK_FULL = True
    with start() as (client, _), full_disk(), pytest.raises(openai.APIError, match="disk is full"):
        list(ask(client, stream=True))
