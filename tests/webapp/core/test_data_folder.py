"""Another user, such as vLLM's, can read the adapters and nothing else of the data folder."""

import os
import shutil
import stat
import subprocess
import sys

import pytest

from tests.webapp.helpers import candidate
from webapp.core.data_folder import data_folder
from webapp.core.storage.files import store
from webapp.core.storage.names import ADAPTERS, FOLDERS
from webapp.deployments.reconciler import prepare_for_traffic


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def readable_by_others(folder):
    """Return the files that they can open, if they know the path."""
    if not mode(folder) & stat.S_IXOTH:
        return []
    files = [path for path in folder.iterdir() if path.is_file() and mode(path) & stat.S_IROTH]
    inner = [readable_by_others(path) for path in folder.iterdir() if path.is_dir()]
    return sorted([*files, *(file for found in inner for file in found)])


@pytest.fixture(params=[0o000, 0o077])
def umask(request):
    usual = os.umask(request.param)
    yield
    os.umask(usual)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEWHEEL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("DATABASE_URL", raising=False)
    return tmp_path / "home"


def test_a_published_adapter_is_readable_and_its_run_is_not(
    project, adapters, settings, home, umask
):
    settings.HOME = data_folder()
    (home / "runs" / "datasets.jsonl").write_text("A customer's words")
    adapter = candidate(project, "new", adapters["right"]).adapter
    assert readable_by_others(home) == sorted(adapter.path.iterdir())


def test_a_restored_backup_opens_its_adapters_and_no_secret(migrated, tiny_model, home, tmp_path):
    def run(*arguments, folder, umask):
        environment = os.environ | {"TRACEWHEEL_HOME": str(folder)}
        environment.pop("DJANGO_SETTINGS_MODULE", None)
        command = [sys.executable, "-c", "from webapp.cli.commands import main; main()", *arguments]
        subprocess.run(command, env=environment, umask=umask, check=True, capture_output=True)

    for folder in (home, tmp_path / "new"):
        shutil.copytree(migrated.parent, folder)
    run("project", "create", "shop", "--base-model", tiny_model, folder=home, umask=0)
    assert [file.name for file in readable_by_others(home) if file.stat().st_size] == []
    (home / "adapters" / "one").mkdir()
    (home / "adapters" / "one" / "adapter_config.json").write_text("{}")
    run("backup", tmp_path / "all.zip", folder=home, umask=0o077)
    run("restore", tmp_path / "all.zip", folder=tmp_path / "new", umask=0o077)
    assert readable_by_others(tmp_path / "new") == [
        tmp_path / "new/adapters/one/adapter_config.json"
    ]


def test_an_earlier_releases_folder_is_closed_inside_before_it_is_opened(home):
    home.mkdir(0o700)
    (home / "uploads").mkdir(0o755)
    for name in ("tracewheel.sqlite3", "tracewheel.sqlite3-wal", "uploads/file"):
        (home / name).touch(0o644)
    data_folder()
    assert (mode(home), readable_by_others(home)) == (0o711, [])


def test_an_earlier_releases_adapter_is_opened_when_it_is_placed(project, adapters):
    new = candidate(project, "new", adapters["right"])
    new.adapter.path.chmod(0o700)
    prepare_for_traffic(new)
    assert mode(new.adapter.path) == 0o755


def test_a_folder_with_someone_elses_files_stays_closed(home):
    home.mkdir(0o700)
    (home / "notes.txt").touch()
    before = mode(home / "notes.txt")
    data_folder()
    assert (mode(home), mode(home / "notes.txt")) == (0o700, before)


def test_a_folder_that_the_operator_shares_keeps_its_permissions(home):
    home.mkdir()
    home.chmod(0o750)
    data_folder()
    assert mode(home) == 0o750


@pytest.mark.parametrize("folder", sorted(set(FOLDERS) - {ADAPTERS}))
def test_a_stored_file_is_private_and_does_not_close_the_adapters(settings, home, folder):
    settings.HOME = data_folder()
    store().write(f"{folder}/file", b"A customer's words")
    data_folder()
    assert (mode(home), readable_by_others(home)) == (0o711, [])
