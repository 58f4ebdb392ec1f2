"""Adapters reach each replica's own disk, and leave it again."""

import asyncio
import shutil
import stat
from datetime import timedelta
from pathlib import Path

import httpx
import pytest

from learning.clients.inference import InferenceError
from learning.clients.vllm.arrival import AdapterLate, ArrivalDeadline
from learning.errors import UserError
from tests import tiny
from tests.replicas import replica
from tests.support import wait_for
from tests.webapp.helpers import candidate, go_live
from tests.webapp.storage.machines import WEIGHTS, damage, names_in, sync_once, syncing
from webapp.core.storage import adapter_sync
from webapp.core.storage.adapter_sync import AdapterSync
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.folders import save_folder
from webapp.core.storage.names import WANTED
from webapp.deployments import delivery
from webapp.deployments.actions import set_champion
from webapp.deployments.launching import launch_for, store_tool_template
from webapp.deployments.models import Placement, Replica
from webapp.deployments.reconciler import prepare_for_traffic
from webapp.deployments.serving import ServedCandidate
from webapp.releases.tasks import check_replica

QUESTION = {"messages": tiny.messages("just now dog here"), "max_tokens": 1}


@pytest.fixture
def disk(bucket, settings):
    return Path(settings.ADAPTER_FOLDER)


@pytest.fixture
def wanted(bucket, adapters):
    save_folder("adapters/a", adapters["right"])
    delivery.request_copies("a", "tiny")
    return (adapters["right"] / WEIGHTS).read_bytes()


def ask_as_the_gateway(served):
    async def ask():
        clients = {target.url: target.client() for target in served.reachable()}
        try:
            request = served.request(QUESTION)
            return await served.ask(lambda to: clients[to.url], lambda by: by.chat(request))
        finally:
            await asyncio.gather(*(client.close() for client in clients.values()))

    return asyncio.run(ask())["model"]


def forget(url, adapter):
    httpx.post(f"{url}/unload_lora_adapter", json={"lora_name": adapter.name}).raise_for_status()


def test_only_wanted_adapters_are_brought_and_only_own_copies_removed(
    bucket, adapters, disk, wanted, monkeypatch
):
    for name in ("unwanted", "of-another-model"):
        save_folder(f"adapters/{name}", adapters["lazy"])
    delivery.request_copies("of-another-model", "large")
    shutil.copytree(adapters["lazy"], disk / "the-operators-own")
    sync_once(sync := AdapterSync(bucket, disk, ["tiny"]))
    assert sorted(path.name for path in disk.glob("[!.]*")) == ["a", "the-operators-own"]
    assert (disk / "a" / WEIGHTS).read_bytes() == wanted
    assert (disk / "a" / WEIGHTS).stat().st_mode & stat.S_IROTH

    bucket.delete(f"{WANTED}/a")
    sync_once(sync)
    assert (disk / "a").exists()
    monkeypatch.setattr(adapter_sync, "_GRACE_SECONDS", 0)
    sync_once(AdapterSync(bucket, disk, ["tiny"]))
    assert [path.name for path in disk.glob("[!.]*")] == ["the-operators-own"]


def test_a_copy_that_is_damaged_or_deleted_is_brought_again(bucket, disk, wanted):
    sync_once(sync := AdapterSync(bucket, disk))
    copy = disk / "a" / WEIGHTS
    for harm in (
        lambda: copy.write_bytes(wanted[::-1]),
        copy.unlink,
        lambda: shutil.rmtree(disk / "a"),
    ):
        harm()
        sync_once(sync)
        assert copy.read_bytes() == wanted


def test_an_adapter_that_is_damaged_in_the_store_never_appears(bucket, disk, wanted):
    damage(bucket, f"adapters/a/{WEIGHTS}")
    sync_once(sync := AdapterSync(bucket, disk))
    [problem] = sync.problems
    assert f"adapters/a/{WEIGHTS} is damaged" in problem
    assert [path.name for path in disk.rglob("*")] == [".incoming"]


def test_a_chat_template_reaches_the_path_in_the_servers_command(bucket, disk):
    store_tool_template("org/gemma-2", "{{ tools }}")
    sync_once(AdapterSync(bucket, disk))
    [template] = disk.glob(".templates/*")
    assert template.read_text() == "{{ tools }}"
    assert f"--chat-template {template}" in launch_for("org/gemma-2").command


def test_a_replica_that_restarts_with_an_empty_disk_recovers(
    project, adapters, bucket, disk, inference_url, settings
):
    new = candidate(project, "new", adapters["right"])
    with syncing(bucket, disk):
        prepare_for_traffic(new)
    set_champion(candidate=new, actor="test")

    forget(inference_url, new.adapter)
    shutil.rmtree(disk)
    settings.ADAPTER_WAIT_SECONDS = 0.1
    check_replica(Replica.objects.get().pk)
    assert "Check that `tracewheel sync-adapters` runs" in Replica.objects.get().error
    with pytest.raises(AdapterLate):
        ask_as_the_gateway(ServedCandidate.of(new))

    settings.ADAPTER_WAIT_SECONDS = 60
    with syncing(bucket, disk):
        wait_for((disk / new.adapter.name).exists)
        assert ask_as_the_gateway(ServedCandidate.of(new)) == new.adapter.name
        check_replica(Replica.objects.get().pk)
    assert (Replica.objects.get().error, Placement.objects.get().fit) == ("", True)


def test_a_late_replica_gets_no_traffic_and_holds_up_no_other(
    project, adapters, engine, bucket, disk, settings
):
    new = candidate(project, "new", adapters["right"])
    delivery.request_copies(new.adapter.name, new.model)
    sync_once(AdapterSync(bucket, disk))
    settings.ADAPTER_WAIT_SECONDS = 0.1
    with replica(engine) as late:
        folder = str(disk.with_name("empty"))
        new.endpoint.replicas.create(url=late.url, trusted=True, adapter_folder=folder)
        served_by_both = ServedCandidate.of(new)
        served_by_both.healthy.reverse()
        assert ask_as_the_gateway(served_by_both) == new.adapter.name
        prepare_for_traffic(new)
    assert [target.adapter_folder for target in ServedCandidate.of(new).healthy] == [str(disk)]


def test_the_others_wait_less_once_one_replica_has_a_policy(monkeypatch):
    monkeypatch.setattr("learning.clients.vllm.arrival._SHORTEST_GRACE_SECONDS", 0)
    deadline = ArrivalDeadline(3600)
    assert not deadline.has_passed
    deadline.note_arrival()
    assert wait_for(lambda: deadline.has_passed, 30)


def test_the_gate_says_when_the_stored_weights_are_damaged(project, adapters, bucket, settings):
    new = candidate(project, "new", adapters["right"])
    damage(bucket, f"{new.adapter.stored_as}/{WEIGHTS}")
    settings.ADAPTER_WAIT_SECONDS = 0.1
    with pytest.raises(UserError, match=f"{WEIGHTS} is damaged"):
        prepare_for_traffic(new)


def test_an_adapter_is_brought_on_demand_and_wanted_while_it_is_loaded(
    project, adapters, bucket, disk, monkeypatch
):
    loaded = candidate(project, "loaded", adapters["right"])
    with syncing(bucket, disk):
        [reply] = ServedCandidate.of(loaded).chat_all([QUESTION])
    assert reply["model"] == loaded.adapter.name
    check_replica(Replica.objects.get().pk)

    delivery.request_copies("never-loaded", "tiny")
    delivery.update_wanted()
    assert names_in(bucket, WANTED) == ["never-loaded", loaded.adapter.name]
    bucket.delete(f"{WANTED}/{loaded.adapter.name}")
    monkeypatch.setattr(delivery, "_WANTED_FOR", timedelta(minutes=-1))
    delivery.update_wanted()
    assert names_in(bucket, WANTED) == [loaded.adapter.name]


def test_serving_goes_on_while_the_store_is_away(
    project, adapters, bucket, disk, garage, inference_url, signed_in, api
):
    new, other = (candidate(project, name, adapters["right"]) for name in ("new", "other"))
    with syncing(bucket, disk):
        prepare_for_traffic(new)
    set_champion(candidate=new, actor="test")
    go_live(project, "other", "offline")
    job = project.releases.get().offline_job

    with garage.away():
        with pytest.raises(StoreUnavailable):
            AdapterSync(bucket, disk).look()
        forget(inference_url, new.adapter)
        check_replica(Replica.objects.get().pk)
        assert (Replica.objects.get().error, Placement.objects.get().fit) == ("", True)
        assert ask_as_the_gateway(ServedCandidate.of(new)) == new.adapter.name
        with pytest.raises(InferenceError, match=r"lacks the adapter .* is away"):
            ask_as_the_gateway(ServedCandidate.of(other))

        admin = signed_in("admin")
        assert "vllm serve" in admin.get("/p/shop/deployments/").text
        assert api.get("/candidates/new/adapter").status_code == 503
        type(job).perform(job.pk)
        assert "This goes on when it is back." in admin.get("/p/shop/releases/1/").text
    job.refresh_from_db()
    assert (job.state, job.attempt, project.releases.get().status) == ("queued", 0, "offline")
    assert api.get("/candidates/new/adapter").status_code == 200
