"""Which processes may start, and how a data folder's files move to a bucket."""

import shutil
from datetime import timedelta

import pytest
from django.utils import timezone

from learning.errors import UserError
from tests.webapp.helpers import candidate
from tests.webapp.storage.machines import WEIGHTS, damage, names_in, use_empty_folder, use_store
from webapp.core.storage.errors import StoreUnavailable
from webapp.core.storage.files import store
from webapp.core.storage.folders import local_folder
from webapp.core.storage.local import FolderStore
from webapp.deployments.actions import set_champion
from webapp.operations import doctor, installation
from webapp.operations.installation import check_installation
from webapp.operations.models import Installation, Process
from webapp.operations.moving_files import move_to_bucket
from webapp.operations.status import note_alive


@pytest.fixture(autouse=True)
def cluster(db, settings, monkeypatch):
    """The database is outside the data folder, whichever one the tests run on."""
    monkeypatch.setattr(installation, "uses_sqlite", lambda: False)
    monkeypatch.setenv("TRACEWHEEL_SECRET_KEY", settings.SECRET_KEY)
    settings.CELERY_BROKER_URL = "redis://127.0.0.1:1"


def refusal():
    try:
        check_installation()
    except UserError as error:
        return str(error)
    return ""


def move():
    return move_to_bucket(report=lambda _: None)


def test_another_folder_is_refused_and_a_moved_one_is_not(settings):
    assert refusal() == ""
    first = settings.HOME
    use_empty_folder(settings)
    assert "Give every process the same TRACEWHEEL_HOME" in refusal()
    settings.HOME = first.rename(first.with_name("moved"))
    assert refusal() == ""

    use_empty_folder(settings)
    installation.adopt_files()
    assert refusal() == ""


def test_a_copy_is_refused_only_while_the_original_is_in_use(settings, monkeypatch):
    check_installation()
    copy = shutil.copytree(settings.HOME, settings.HOME.with_name("copy"))
    start = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: start + timedelta(minutes=1))
    installation.note_in_use()
    assert refusal() == ""
    settings.HOME = copy
    assert "is an older copy" in refusal()
    monkeypatch.setattr(timezone, "now", lambda: start + timedelta(minutes=5))
    assert refusal() == ""


def test_after_an_upgrade_the_folder_with_the_adapters_counts(project, adapters, settings):
    candidate(project, "new", adapters["right"])
    right_folder = settings.HOME
    right_key = settings.SECRET_KEY
    use_empty_folder(settings)
    settings.SECRET_KEY = "the one that an empty folder gets"
    assert "has none of this database's adapters" in refusal()
    settings.HOME = right_folder
    settings.SECRET_KEY = right_key
    assert refusal() == ""


def test_another_secret_key_is_refused_until_it_is_adopted(settings):
    check_installation()
    settings.SECRET_KEY = "another"
    assert "The secret key in TRACEWHEEL_SECRET_KEY is not this database's" in refusal()
    installation.adopt_secret_key("another")
    assert refusal() == ""


def test_with_a_bucket_only_the_bucket_must_be_shared(
    bucket, garage, new_url, settings, monkeypatch
):
    check_installation()
    use_empty_folder(settings)
    assert refusal() == ""
    with garage.away():
        assert refusal() == ""

    use_store(settings, garage.new_url())
    assert f"they use {new_url}" in refusal()
    use_store(settings, "")
    assert f"files are in {new_url}: set TRACEWHEEL_STORAGE_URL" in refusal()

    use_store(settings, new_url)
    monkeypatch.delenv("TRACEWHEEL_SECRET_KEY")
    assert "so set TRACEWHEEL_SECRET_KEY" in refusal()
    settings.CELERY_BROKER_URL = "filesystem://localhost"
    assert "The job queue is kept there" in refusal()


def test_a_bucket_may_be_copied_but_not_shared_with_another_database(bucket, garage, settings):
    check_installation()
    use_store(settings, garage.new_url())
    for file in bucket.walk("installation"):
        store().write(file.name, bucket.read(file.name))
    assert (refusal(), Installation.objects.get().storage_url) == ("", settings.STORAGE_URL)
    Installation.objects.all().delete()
    assert "holds another installation's files" in refusal()


def test_a_move_that_is_interrupted_twice_loses_nothing(
    project, adapters, garage, new_url, settings, monkeypatch
):
    adapter = candidate(project, "new", adapters["right"]).adapter
    folder = FolderStore()
    for name in ("runs/1/grpo.safetensors", "uploads/file", "adapters/.training/1/policy/file"):
        folder.write(name, b"old")
    use_store(settings, new_url)
    assert "run `tracewheel move-files`" in refusal()
    note_alive("a worker", [])
    with pytest.raises(UserError, match=r"is running \(a worker\)"):
        move()
    Process.objects.all().delete()

    def lose_the_store(line):
        if "uploads/" in line:
            with garage.away():
                store().write("uploads/file", b"old")

    with pytest.raises(StoreUnavailable):
        move_to_bucket(report=lose_the_store)
    assert "files are in a data folder" in refusal()
    damage(store(), f"{adapter.stored_as}/{WEIGHTS}")

    with monkeypatch.context() as patched:
        patched.setattr(FolderStore, "delete_folder", lambda *_: None)
        with pytest.raises(UserError, match="Delete what is left"):
            move()
    assert "A move has left files" in refusal()
    store().write("runs/1/grpo.safetensors", b"newer")
    assert move() == f"The files are in {new_url} already."

    assert (refusal(), folder.walk("adapters") + folder.walk("runs")) == ("", [])
    assert (store().read("runs/1/grpo.safetensors"), store().read("uploads/file")) == (
        b"newer",
        b"old",
    )
    assert names_in(store(), "adapters/.training") == []
    with local_folder(adapter.stored_as) as files:
        assert (files / WEIGHTS).read_bytes() == (adapters["right"] / WEIGHTS).read_bytes()


def test_a_move_from_the_wrong_folder_changes_nothing(new_url, settings):
    check_installation()
    use_empty_folder(settings)
    use_store(settings, new_url)
    with pytest.raises(UserError, match="does not hold this database's files"):
        move()
    assert Installation.objects.get().storage_url == ""


def test_the_doctor_checks_the_store_and_the_served_weights(
    project, adapters, bucket, garage, new_url, settings, monkeypatch
):
    new = candidate(project, "new", adapters["right"])
    set_champion(candidate=new, actor="test")
    project.endpoints.update(external=True)
    monkeypatch.setattr(doctor, "_check_broker", lambda: doctor.Diagnosis("broker", ""))

    def report():
        ours = ("store", "installation", "adapters")
        return {line.part: line for line in doctor.diagnose() if line.part in ours}

    assert [line.remedy for line in report().values()] == ["", "", ""]
    assert bucket.walk("uploads") == []
    damage(bucket, f"{new.adapter.stored_as}/{WEIGHTS}")
    assert f"{WEIGHTS} is damaged" in report()["adapters"].text
    bucket.delete(f"{new.adapter.stored_as}/{WEIGHTS}")
    assert "1 have no files" in report()["adapters"].text

    for name, value in garage.environment(new_url, read_only=True).items():
        monkeypatch.setenv(name, value)
    use_store(settings, new_url)
    assert "answered 403" in report()["store"].text
