"""The data folder and a bucket keep the same promises."""

import subprocess
import sys
from contextlib import suppress
from datetime import timedelta

import pytest
from django.utils import timezone

from learning.errors import UserError
from tests.webapp.storage.machines import WEIGHTS, damage, files_in, names_in, use_store
from webapp.core.configuration import read_configuration
from webapp.core.storage.errors import DamagedFile, StoreMisconfigured, StoreUnavailable
from webapp.core.storage.files import patiently, store
from webapp.core.storage.folders import local_folder, save_folder
from webapp.core.storage.manifests import MANIFEST
from webapp.core.storage.scratch import own_scratch, remove_abandoned_scratch


@pytest.fixture(params=["folder", "bucket"])
def either(request):
    return request.getfixturevalue("bucket") if request.param == "bucket" else store()


def test_a_file_is_replaced_whole_or_not_at_all(either):
    either.write("runs/1/file", b"first")
    with suppress(KeyError), either.writing("runs/1/file") as stream:
        stream.write(b"half")
        raise KeyError
    assert (either.read("runs/1/file"), names_in(either, "runs")) == (b"first", ["1/file"])

    either.write("runs/1/file", b"")
    either.write("runs/10/file", b"another run's")
    assert either.read("runs/1/file") == b""
    either.delete_folder("runs/1")
    assert (either.listdir("runs"), either.listdir("absent")) == ((["10"], []), ([], []))
    with pytest.raises(FileNotFoundError):
        either.reading("runs/1/file")


def test_a_large_file_is_checked_and_leaves_no_named_copy(bucket, settings):
    content = bytes(range(256)) * 40_000
    bucket.write("uploads/large", content)
    with bucket.reading("uploads/large") as stream:
        assert (stream.read() == content, files_in(settings.HOME)) == (True, [])
    damage(bucket, "uploads/large")
    with pytest.raises(DamagedFile, match="uploads/large is damaged"):
        bucket.reading("uploads/large")


def test_a_killed_upload_leaves_the_old_file_and_its_parts_are_removed(bucket):
    stored = bucket.bucket.Object(f"{bucket.location}/runs/1/grpo.safetensors")

    def unfinished():
        return list(bucket.bucket.multipart_uploads.filter(Prefix=bucket.location))

    bucket.write("runs/1/grpo.safetensors", b"whole")
    stored.initiate_multipart_upload().Part(1).upload(Body=b"half")
    assert bucket.read("runs/1/grpo.safetensors") == b"whole"
    bucket.abort_unfinished_uploads("runs", before=timezone.now() - timedelta(hours=1))
    assert len(unfinished()) == 1
    bucket.delete_folder("runs/1")
    assert unfinished() == []


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda bucket: bucket.delete(f"adapters/a/{MANIFEST}"), "is not whole"),
        (lambda bucket: bucket.delete(f"adapters/a/{WEIGHTS}"), "has lost its adapter_model"),
        (lambda bucket: bucket.write(f"adapters/a/{WEIGHTS}", b"other weights"), "is damaged"),
        (
            lambda bucket: bucket.write(f"adapters/a/{MANIFEST}", b'{"sha256": {"../x": "0"}}'),
            "manifest of .* is damaged",
        ),
    ],
)
def test_an_adapter_that_is_not_whole_is_never_read(bucket, adapters, settings, harm, cause):
    save_folder("adapters/a", adapters["right"])
    harm(bucket)
    with pytest.raises(DamagedFile, match=cause), local_folder("adapters/a"):
        pass
    assert files_in(settings.HOME) == []


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("AWS_SECRET_ACCESS_KEY", "0" * 64, "answered 403"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:1", "Invalid endpoint"),
        ("TRACEWHEEL_STORAGE_URL", "s3://absent/prefix", "answered 404"),
    ],
)
def test_wrong_settings_are_named(new_url, settings, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    use_store(settings, read_configuration().storage_url)
    with pytest.raises(StoreMisconfigured, match=f"{cause}.*Check TRACEWHEEL_STORAGE_URL"):
        store().walk("runs")


@pytest.mark.parametrize(
    "url", ["bucket", "https://host/bucket", "s3://", "s3://key:secret@bucket", "s3://b/../c"]
)
def test_a_url_that_names_no_bucket_is_refused(monkeypatch, url):
    monkeypatch.setenv("TRACEWHEEL_STORAGE_URL", url)
    with pytest.raises(UserError, match="must be s3://BUCKET/PREFIX") as refusal:
        read_configuration()
    assert "secret@" not in str(refusal.value)


def test_a_trainer_outlasts_a_short_outage(bucket, garage, settings, monkeypatch):
    settings.STORE_PATIENCE_SECONDS = 60
    monkeypatch.setattr("webapp.core.storage.files._SECONDS_BETWEEN_TRIES", 0)
    attempts = []

    def write():
        attempts.append("away" if not attempts else "back")
        if attempts == ["away"]:
            with garage.away():
                bucket.write("runs/1/file", b"lost")
        bucket.write("runs/1/file", b"kept")

    patiently(write)
    assert (attempts, bucket.read("runs/1/file")) == (["away", "back"], b"kept")


@pytest.mark.slow
def test_a_store_that_never_answers_is_given_up(bucket, garage):
    with garage.frozen():
        for _ in range(2):
            with pytest.raises(StoreUnavailable, match=r"is away \(it timed out\)"):
                bucket.write("uploads/file", b"text")


def test_only_a_dead_processes_scratch_is_removed(settings):
    program = (
        "import sys; from django.conf import settings; settings.configure(HOME=sys.argv[1]); "
        "from webapp.core.storage.scratch import own_scratch; print(own_scratch(), flush=True); "
        "input()"
    )
    command = [sys.executable, "-c", program, settings.HOME]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = settings.HOME / other.stdout.readline().decode().strip()
        ours = own_scratch()
        remove_abandoned_scratch()
        assert (theirs.parent, theirs.is_dir()) == (ours.parent, True)
        other.kill()
    remove_abandoned_scratch()
    assert (theirs.exists(), ours.is_dir()) == (False, True)
