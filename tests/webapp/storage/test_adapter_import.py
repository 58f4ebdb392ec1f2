from learning.models.peft_files import CONFIG_FILE, WEIGHTS_FILE, check_folder
from webapp.adapter_imports.models import STAGING_FOLDER, AdapterImport
from webapp.core.storage.folders import local_folder


def test_a_worker_on_another_machine_imports_an_adapter(
    bucket, project, api, adapters, settings, tmp_path
):
    source = adapters["right"]
    with (source / CONFIG_FILE).open("rb") as config, (source / WEIGHTS_FILE).open("rb") as weights:
        job = api.upload("/adapter-imports", name="mine", config=config, weights=weights).json()

    settings.HOME = tmp_path / "worker"
    settings.HOME.mkdir()
    AdapterImport.perform(job["id"])
    with local_folder(project.adapters.get().stored_as) as stored:
        assert check_folder(stored)[1] == check_folder(source)[1]
    assert bucket.walk(STAGING_FOLDER) == []
