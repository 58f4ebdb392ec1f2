"""What one process makes of the reports of others. tests/e2e has real ones."""

import socket
from contextlib import suppress

import pytest
from redis import RedisError

from tests.e2e.processes import redis
from tests.support import wait_for
from webapp.core import disk_full, peers, spool
from webapp.gateway import handover

CALL = b'{"project": 1, "call": {}}\t{}'
SHADOW = b'{"project": 1, "shadow": 1}\t{"call": 1}'


@pytest.fixture
def broker(settings, tmp_path):
    def answers():
        with suppress(RedisError):
            return peers.client().ping()

    with redis(tmp_path).running() as server:
        settings.CELERY_BROKER_URL = server.url
        settings.HOME = tmp_path
        wait_for(answers, 30)
        yield server


def words_on_page(client):
    return " ".join(client.get("/p/shop/connect/").text.split())


def test_pages_show_another_folders_trouble_and_what_its_end_has_cost(
    broker, project, signed_in, monkeypatch
):
    counts = {"held_calls": 2, "lost_calls": 1, "overdue_calls": 4, "backlog_seconds": 9}
    peers.publish_report(peers.FolderReport(folder="f", host="web-1", is_full=True, **counts))
    viewer = signed_in("viewer")
    page = words_on_page(viewer)
    assert "That is so on web-1. 2 gateway calls are only in memory" in page
    assert ("1 gateway call was answered and lost" in page, "not stored yet" in page) == (
        True,
        False,
    )
    assert spool.longest_backlog_seconds() == 9

    monkeypatch.setattr(peers, "_GONE_AFTER_SECONDS", -1)
    page = words_on_page(viewer)
    assert "3 gateway calls were answered and lost" in page
    assert "4 gateway calls were not stored yet</strong> when the web process on web-1" in page
    assert ("disk is full" in page, spool.longest_backlog_seconds()) == (False, 0)

    disk_full.dismiss_lost_calls()
    assert "gateway call" not in words_on_page(viewer)


def test_a_handover_takes_what_fits_and_leaves_nothing_in_redis(
    broker, settings, tmp_path, monkeypatch
):
    writer = spool.Writer()
    for _ in range(3):
        writer.append(CALL)
        writer.append(SHADOW)
        writer.let_go()
    files = spool.waiting()
    monkeypatch.setattr(handover, "_MAX_BYTES", 2 * files[0].stat().st_size)
    assert (spool.count_calls(files), handover.offer(files)) == (3, 2)

    settings.HOME = tmp_path / "other"
    settings.HOME.mkdir()
    handover.adopt()
    adopted = {file.name: file.read_bytes() for file in spool.waiting()}
    assert adopted == {file.name: file.read_bytes() for file in files[:2]}
    assert peers.client().keys() == []


def test_a_redis_that_hangs_is_left_alone_for_a_while(settings, monkeypatch):
    monkeypatch.setattr(peers, "_SOCKET_SECONDS", 0.05)
    monkeypatch.setattr(peers, "_paused_until", 0.0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings.CELERY_BROKER_URL = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        assert [peers.reports() for _ in range(3)] == [[]] * 3

        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_web_process_knows_whether_a_worker_sees_its_spool(settings, tmp_path):
    settings.HOME = tmp_path
    assert not spool.has_worker()
    with spool.attended_by_worker(), spool.attended_by_worker():
        assert spool.has_worker()
    assert (spool.has_worker(), spool.waiting()) == (False, [])
