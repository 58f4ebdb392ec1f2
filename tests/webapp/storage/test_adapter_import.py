from datetime import timedelta

from learning.models.peft_files import CONFIG_FILE, WEIGHTS_FILE, check_folder
from tests.webapp.storage.machines import use_store
from webapp.adapter_imports.models import AdapterImport
from webapp.core.storage.folders import local_folder
from webapp.core.storage.local import FolderStore
from webapp.core.storage.names import ADAPTER_IMPORTS
from webapp.operations import tasks
from webapp.operations.moving_files import move_to_bucket


def upload(api, source):
    with (source / CONFIG_FILE).open("rb") as config, (source / WEIGHTS_FILE).open("rb") as weights:
        return api.upload("/adapter-imports", name="mine", config=config, weights=weights).json()


def test_a_worker_on_another_machine_imports_an_adapter(
    bucket, project, api, adapters, settings, tmp_path
):
    source = adapters["right"]
    job = upload(api, source)

    settings.HOME = tmp_path / "worker"
    settings.HOME.mkdir()
    AdapterImport.perform(job["id"])
    with local_folder(project.adapters.get().stored_as) as stored:
        assert check_folder(stored)[1] == check_folder(source)[1]
    assert bucket.walk(ADAPTER_IMPORTS) == []


def test_a_queued_import_moves_to_the_bucket(new_url, project, api, adapters, settings):
    job = upload(api, adapters["right"])
    use_store(settings, new_url)
    move_to_bucket(report=lambda _: None)
    assert FolderStore().walk(ADAPTER_IMPORTS) == []

    AdapterImport.perform(job["id"])
    assert api.get(f"/adapter-imports/{job['id']}").json()["state"] == "done"


def test_the_parts_of_an_upload_that_broke_off_are_removed(bucket, monkeypatch):
    stored = bucket.bucket.Object(f"{bucket.location}/{ADAPTER_IMPORTS}/1/{WEIGHTS_FILE}")
    stored.initiate_multipart_upload().Part(1).upload(Body=b"half")
    monkeypatch.setattr(tasks, "_LONGEST_UPLOAD", timedelta(minutes=-1))
    tasks.abort_unfinished_uploads()
    assert list(bucket.bucket.multipart_uploads.filter(Prefix=bucket.location)) == []
