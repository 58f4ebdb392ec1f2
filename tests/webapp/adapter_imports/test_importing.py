import hashlib
import json
import os

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from safetensors.torch import load, save

from tests import tiny
from tests.webapp.helpers import candidate, store_corrected
from tests.webapp.pages import text_of_page
from tests.webapp.training.running import finished_run
from webapp.adapter_imports.models import AdapterImport
from webapp.adapter_imports.tasks import remove_unneeded_adapter_uploads
from webapp.deployments.actions import set_champion
from webapp.releases.models import OfflineJob


@pytest.fixture
def weights(adapters):
    return (adapters["right"] / "adapter_model.safetensors").read_bytes()


@pytest.fixture
def send(api, adapters, weights, settings, tmp_path):
    settings.HOME = tmp_path
    own_config = json.loads((adapters["right"] / "adapter_config.json").read_text())

    def post(weights=weights, config=None, **fields):
        config_text = json.dumps(own_config | (config or {}))
        return api.upload(
            "/adapter-imports",
            **{"name": "mine"} | fields,
            config=SimpleUploadedFile("config", config_text.encode()),
            weights=SimpleUploadedFile("weights", weights),
        )

    return post


def finish(api, response):
    AdapterImport.perform(response.json()["id"])
    return api.get(f"/adapter-imports/{response.json()['id']}").json()


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_adapter_records_its_origin_passes_the_gate_and_starts_a_run(
    project, api, adapters, send, weights, signed_in, tmp_path
):
    set_champion(candidate=candidate(project, "old", adapters["lazy"]), actor="test")
    assert finish(api, send(source="hub:<b>me</b>/kinds"))["state"] == "done"
    assert files_in(tmp_path / "adapter-imports") == []

    adapter = api.get("/candidates").json()["items"][-1]["adapter"]
    origin = adapter["config"]["imported"]
    assert origin["weights_sha256"] == hashlib.sha256(weights).hexdigest()
    assert (origin["by"], adapter["parent"]) == (f"key {api.key[:8]}", None)
    page = signed_in("viewer").get(f"/p/shop/adapters/{project.adapters.last().pk}/")
    assert "Imported by key" in text_of_page(page)
    assert "&lt;b&gt;me" in page.text

    api.post("/rubrics", tiny.EXACT.model_dump())
    store_corrected(project, 300)
    api.post("/releases", {"challenger": "mine", "offline_only": True})
    OfflineJob.perform(OfflineJob.objects.get().pk)
    assert api.get("/releases/1").json()["offline"]["verdict"] == "better"

    config = {"steps": 1, "warm_start_epochs": 0, "tasks_per_step": 2, "validation_tasks": 0}
    run = finished_run(project, {"parent": "mine"}, **config)
    assert run.candidate.adapter.parent.name == adapter["name"]


def test_the_same_adapter_is_one_import_and_a_name_is_never_reused(project, api, adapters, send):
    other = (adapters["lazy"] / "adapter_model.safetensors").read_bytes()
    first = send()
    assert send().json() == first.json()
    assert send(other).json() == {"error": "Another adapter is being imported as mine."}

    done = finish(api, first)
    assert send().json() == done
    assert send(other).status_code == send(config={"lora_alpha": 3}).status_code == 409
    api.post("/candidates/mine", method="DELETE")
    assert "A removed candidate" in send().json()["error"]
    assert project.adapters.count() == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": "run-7"}, "kept for training"),
        ({"name": "../up"}, "name: this has a character"),
        ({"base": "absent"}, "There is no candidate named absent."),
        ({"bsae": "base"}, "There is no field 'bsae'"),
        ({"config": {"use_dora": True}}, "DoRA"),
        ({"config": {"base_model_name_or_path": "org/other"}}, "was trained on org/other"),
        ({"weights": b"\x80\x04pickled"}, "a pickle can run code"),
    ],
)
def test_a_refused_upload_leaves_nothing(project, send, tmp_path, fields, cause):
    assert cause in send(**fields).json()["error"]
    assert not project.adapter_imports.exists()
    assert [file for file in files_in(tmp_path) if "adapter" in file.name] == []


def test_the_sender_can_vouch_for_another_name_of_the_base(api, send):
    response = send(config={"base_model_name_or_path": "/mnt/checkpoint"}, same_base=True)
    assert finish(api, response)["state"] == "done"


def test_an_adapter_that_does_not_fit_fails_and_frees_its_name(project, api, send, weights):
    deeper = {key.replace("layers.1.", "layers.7."): value for key, value in load(weights).items()}
    failed = finish(api, send(save(deeper)))
    assert failed["state"] == "failed"
    assert "layers.7" in failed["error"]
    assert not project.adapters.exists()
    assert finish(api, send())["state"] == "done"


def test_an_import_that_is_cancelled_as_it_runs_makes_no_adapter(project, api, send, tmp_path):
    job = AdapterImport.claim(send().json()["id"])
    assert api.post(f"/adapter-imports/{job.pk}/cancel").json()["state"] == "cancelled"
    job.run()
    assert not project.adapters.exists()
    assert files_in(tmp_path / "adapters") == []


def test_an_upload_is_kept_only_while_it_may_be_needed(project, send, tmp_path):
    send()
    staged = tmp_path / "adapter-imports"
    for file in files_in(staged):
        os.utime(file, (0, 0))
    remove_unneeded_adapter_uploads()
    assert len(files_in(staged)) == 2

    job = project.adapter_imports.get()
    project.adapter_imports.update(state="failed", ended_at="2020-01-01T00:00Z")
    remove_unneeded_adapter_uploads()
    assert files_in(staged) == []
    job.start_again()
    AdapterImport.perform(job.pk)
    assert "no longer kept" in project.adapter_imports.get().error
