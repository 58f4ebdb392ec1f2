import shutil

import httpx
import pytest
from safetensors.torch import load_file, save_file

from learning.clients.vllm.adapter_probe import FINGERPRINT_FILE
from learning.errors import UserError
from tests.replicas import replica
from tests.stand_in import stand_in
from tests.webapp.helpers import candidate, go_live, store_corrected
from tests.webapp.training.running import claimed_run
from webapp.cli.supervisor import free_port
from webapp.deployments.actions import set_champion, training_parent
from webapp.deployments.models import Placement, Replica
from webapp.deployments.reconciler import prepare_for_traffic
from webapp.deployments.serving import ServedCandidate
from webapp.onboarding.actions import start_project
from webapp.releases.status import Status
from webapp.releases.tasks import check_replica
from webapp.training.models import Forecast


@pytest.fixture
def loaded(inference_url):
    def after_reconciling():
        for row in Replica.objects.all():
            check_replica(row.pk)
        models = httpx.get(f"{inference_url}/models").json()["data"]
        return {model["id"]: model["root"] for model in models}

    return after_reconciling


def test_wanted_adapters_come_back_and_retired_ones_drain(
    project, adapters, loaded, inference_url, tiny_model, settings
):
    other = start_project(
        name="other", actor="test", base_model=tiny_model, upstream=inference_url
    )[0]
    set_champion(candidate=(theirs := candidate(other, "theirs", adapters["lazy"])), actor="test")
    names = {name: candidate(project, name, adapters["right"]).adapter.name for name in "abc"}
    go_live(project, "a", Status.PROMOTED)
    assert [name in loaded() for name in names.values()] == [True, False, False]
    httpx.post(f"{inference_url}/unload_lora_adapter", json={"lora_name": names["a"]})
    assert names["a"] in loaded()

    go_live(project, "b", Status.PROMOTED)
    go_live(project, "c", Status.PROMOTED)
    assert {*names.values()} <= loaded().keys() & loaded().keys()
    settings.DRAIN_SECONDS = 0
    left = loaded()
    assert [name in left for name in (*names.values(), theirs.adapter.name)] == [
        False,
        True,
        True,
        True,
    ]


def test_only_the_training_adapters_of_our_ended_jobs_are_unloaded(
    project, engine, adapters, settings, tmp_path
):
    settings.HOME = tmp_path / "ours"
    store_corrected(project, 30)
    cancelled = claimed_run(project)
    cancelled.cancel()
    running = claimed_run(project)
    forecast = Forecast.objects.create(
        project=project,
        parent=running.parent,
        rubric_version=running.rubric_version,
        sources=[],
        config={},
    )
    folders = {
        "cancelled": cancelled.policy_folder,
        "running": running.policy_folder,
        "forecast": forecast.policy_folder,
        "doctor": running.policy_folder.with_name("doctor-1"),
        "unknown": running.policy_folder.with_name("999999"),
        "theirs": tmp_path / "theirs" / cancelled.policy_folder.relative_to(settings.HOME),
    }

    with replica(engine, slots=3) as server:
        Replica.objects.update(url=server.url)
        for name, folder in folders.items():
            files = shutil.copytree(adapters["right"], folder / name)
            loading = {"lora_name": name, "lora_path": str(files)}
            httpx.post(f"{server.url}/load_lora_adapter", json=loading).raise_for_status()

        def unloaded():
            check_replica(Replica.objects.get().pk)
            return folders.keys() - server.models()

        assert unloaded() == {"cancelled"}
        forecast.cancel()
        assert unloaded() == {"cancelled", "forecast"}


def test_a_replica_may_see_the_adapters_elsewhere(
    project, api, adapters, loaded, inference_url, tmp_path
):
    new = candidate(project, "new", adapters["right"])
    set_champion(candidate=new, actor="test")
    api.post(
        f"/deployments/{new.endpoint_id}/replicas",
        {"url": inference_url, "adapter_folder": f"{tmp_path}/mount/"},
    )
    assert new.adapter.name not in loaded()
    assert f"looked for at {tmp_path}/mount/" in Placement.objects.get().finding
    (tmp_path / "mount").symlink_to(new.adapter.path.parent)
    prepare_for_traffic(new)
    assert loaded()[new.adapter.name] == f"{tmp_path}/mount/{new.adapter.name}"


def test_a_new_replica_gets_traffic_only_after_its_probe(project, api, adapters, loaded, signed_in):
    set_champion(candidate=(new := candidate(project, "new", adapters["right"])), actor="test")
    loaded()
    admin = signed_in("admin")
    url = f"http://127.0.0.1:{free_port()}/v1"
    route = f"/p/shop/deployments/{new.endpoint_id}/replicas/"
    field = f"replica{new.endpoint_id}-url"
    assert "ends in /v1, with no password" in admin.post(route, {field: "ftp://x"}).text
    admin.post(route, {field: url})
    loaded()
    assert url not in [target.url for target in ServedCandidate.of(new).reachable()]
    assert "check that it runs" in admin.get("/p/shop/deployments/").text
    first, second = api.get("/deployments").json()["items"][0]["replicas"]
    assert [
        api.post(f"/replicas/{row['id']}", method="DELETE").status_code for row in (second, first)
    ] == [200, 409]


@pytest.mark.parametrize("with_fingerprint", [True, False])
def test_an_adapter_that_loads_but_changes_nothing_gets_no_traffic(
    project, adapters, tmp_path, with_fingerprint
):
    files = shutil.copytree(adapters["right"], tmp_path / "files")
    weights = files / "adapter_model.safetensors"
    save_file({name: weight * 0 for name, weight in load_file(weights).items()}, weights)
    if not with_fingerprint:
        (files / FINGERPRINT_FILE).unlink()
    with pytest.raises(UserError, match="answers as the base model does"):
        prepare_for_traffic(new := candidate(project, "new", files))
    with pytest.raises(UserError, match="No replica can serve new"):
        ServedCandidate.of(new).reachable()


def test_an_adapter_of_another_base_model_is_refused(project, adapters):
    new = candidate(project, "new", adapters["right"])
    new.adapter.base_model = "another/model"
    with pytest.raises(UserError, match="It was trained on another/model"):
        prepare_for_traffic(new)


def test_training_starts_from_the_own_base_with_a_providers_prompt(project, signed_in, tiny_model):
    form = {
        "name": "paid",
        "model": "big",
        "system_prompt": "Be kind.",
    }
    admin = signed_in("admin")
    with stand_in(lambda request: "OK") as provider:
        form["url"] = provider.url
        admin.post("/p/shop/deployments/providers/", {f"provider-{k}": v for k, v in form.items()})
        admin.post("/p/shop/releases/start/", {"candidate": "paid"})
    parent = training_parent(project)
    assert (parent.model, parent.system_prompt, training_parent(project)) == (
        tiny_model,
        "Be kind.",
        parent,
    )
