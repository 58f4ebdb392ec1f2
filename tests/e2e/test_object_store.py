"""The real commands on a real object store, with no folder in common."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import ExitStack, suppress

import httpx
import psycopg
import pytest

from tests import tiny
from tests.e2e.processes import ModelServer, Process, postgresql, redis
from tests.e2e.test_upgrade import ARCHIVE, assert_the_adapter_serves
from tests.support import wait_for
from tests.webapp.helpers import trace
from webapp.cli.supervisor import free_port

pytestmark = pytest.mark.slow


def stored_files(home):
    paths = [path for name in ("adapters", "runs", "uploads") for path in (home / name).rglob("*")]
    return {
        path.relative_to(home).as_posix(): path.read_bytes() for path in paths if path.is_file()
    }


def test_an_earlier_releases_folder_moves_to_a_bucket_and_back(
    installation, garage, migrated, tmp_path
):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    before = stored_files(tmp_path / "home")
    installation.environment |= garage.environment(garage.new_url())
    installation.environment |= {
        "TRACEWHEEL_BASE_MODEL": "tiny-model",
        "DATABASE_URL": "",
        "CELERY_BROKER_URL": "",
    }
    assert "run `tracewheel move-files`" in installation.run("up").stderr
    assert f"Moved {len(before)} files" in installation.run("move-files").stdout
    assert stored_files(tmp_path / "home") == {}

    installation.up()
    headers = json.loads((tmp_path / "api.json").read_text())["headers"]
    with httpx.Client(base_url=installation.url, headers=headers, timeout=300) as app:
        wait_for(lambda: any(tmp_path.glob("home/served-adapters/shop-run-1-*")))
        assert_the_adapter_serves(app)
    assert "2 adapters" in installation.run("backup", "all.zip").stdout
    installation.kill()

    (tmp_path / "back").mkdir()
    shutil.copy(migrated, tmp_path / "back")
    in_the_same_bucket = installation.run("restore", "all.zip", TRACEWHEEL_HOME="back")
    assert "holds another installation's files" in in_the_same_bucket.stderr
    installation.run("restore", "all.zip", TRACEWHEEL_HOME="back", TRACEWHEEL_STORAGE_URL="")
    assert stored_files(tmp_path / "back") == before

    # The earlier release's backup was made from a folder, and goes straight into a bucket.
    elsewhere = {"TRACEWHEEL_HOME": "elsewhere", "TRACEWHEEL_STORAGE_URL": garage.new_url()}
    assert "2 adapters" in installation.run("restore", "backup.zip", **elsewhere).stdout
    again = installation.run("backup", "again.zip", **elsewhere)
    assert (again.stderr, stored_files(tmp_path / "elsewhere")) == ("", {})
    with zipfile.ZipFile(tmp_path / "again.zip") as archive:
        assert {name: archive.read(f"files/{name}") for name in before} == before


def test_a_worker_with_an_empty_folder_resumes_a_killed_run(
    installation, garage, tiny_model, tmp_path
):
    url = garage.new_url()
    disk = tmp_path / "disk"

    def service(name, *arguments):
        environment = installation.environment | {"TRACEWHEEL_HOME": str(tmp_path / name)}
        return Process(
            [installation.command, *arguments], tmp_path / f"{name}.log", env=environment
        )

    with ExitStack() as held:
        serve = [sys.executable, "-m", "learning.server", tiny_model]
        inference = held.enter_context(
            ModelServer(tiny_model, serve, tmp_path / "model.log").running()
        )
        installation.environment |= garage.environment(url) | {
            "DATABASE_URL": held.enter_context(postgresql()).url,
            "CELERY_BROKER_URL": held.enter_context(redis(tmp_path).running()).url,
            "TRACEWHEEL_SECRET_KEY": "only-for-this-test",
            "TRACEWHEEL_UPSTREAM": inference.url,
            "TRACEWHEEL_ADAPTER_FOLDER": str(disk),
            "TRACEWHEEL_STRANDED_SECONDS": "10",
        }
        needs = garage.environment(url, read_only=True) | {"HOME": str(tmp_path / "no-home")}
        needs["PYTHONPATH"] = installation.environment.get("PYTHONPATH", "")
        sync = Process(
            [installation.command, "sync-adapters", disk], tmp_path / "sync.log", env=needs
        )
        held.enter_context(sync.running())

        installation.url = f"http://127.0.0.1:{(port := free_port())}"
        app = installation.project("shop")
        held.enter_context(service("web", "web", "--port", port).running())
        held.enter_context(service("scheduler", "scheduler").running())
        first = held.enter_context(service("first", "worker").running())

        def get(route):
            with suppress(httpx.TransportError):
                return app.get(f"/api/v1/{route}").json()

        wait_for(lambda: get("candidates") and inference.models() and (disk / ".ready").exists())
        label = {"verdict": "bad", "source": "reviewer"}
        labelled = [
            trace(text, "?", labels=[label | {"correction": kind}])
            for text, kind in tiny.questions(30)
        ]
        app.post("/api/v1/traces", json=labelled).raise_for_status()
        app.post("/api/v1/rubrics", json=tiny.EXACT.model_dump()).raise_for_status()
        config = {"steps": 12, "warm_start_epochs": 0, "validate_every": 3, "patience": 0}
        config |= {"rollouts": "server", "tasks_per_step": 2, "group_size": 4}
        app.post("/api/v1/runs", json={"config": config, "gate": False}).raise_for_status()

        def steps():
            with psycopg.connect(installation.environment["DATABASE_URL"]) as database:
                return dict(
                    database.execute("SELECT step, figures FROM training_runstep").fetchall()
                )

        wait_for(lambda: 4 in steps(), longest_pause=0.1)
        first.kill()
        before = steps()
        assert max(before) < 12
        held.enter_context(service("second", "worker").running())
        wait_for(lambda: get("runs/1")["state"] not in ("queued", "running"))
        assert get("runs/1")["state"] == "done", get("runs/1")["error"]
        # A step that was done again would have another time.
        after = steps()
        assert ([after[step] == before[step] for step in (1, 2, 3)], max(after)) == ([True] * 3, 12)

        asked = {"model": "shop", "messages": tiny.messages("dog"), "max_tokens": 1}
        pinned = {"X-Tracewheel-Candidate": "run-1"}
        wait_for(lambda: app.post("/v1/chat/completions", json=asked, headers=pinned).is_success)
        wait_for(lambda: not any((tmp_path / "second").glob("scratch/*/runs")))
        wait_for(lambda: not any(disk.glob(".training/*")))
        assert not (tmp_path / "no-home").exists()

        assert any((tmp_path / "first").glob("scratch/*/runs"))
        wrong_key = installation.run("worker", TRACEWHEEL_SECRET_KEY="another")
        assert "is not this database's" in wrong_key.stderr
        installation.run("backup", "all.zip", TRACEWHEEL_HOME="first")
        assert not any((tmp_path / "first").glob("scratch/*/runs"))


def test_sync_adapters_loads_no_torch_and_says_what_is_wrong(garage, tmp_path):
    program = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
        "from webapp.cli import main; main()"
    )

    def sync(**variables):
        environment = os.environ | garage.environment(garage.new_url(), read_only=True) | variables
        command = [sys.executable, "-c", program, "sync-adapters", tmp_path, "--once"]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert ((result := sync()).returncode, result.stdout) == (0, "False\n")
    assert "Set TRACEWHEEL_STORAGE_URL" in sync(TRACEWHEEL_STORAGE_URL="").stderr
    assert "answered 403" in sync(AWS_SECRET_ACCESS_KEY="0" * 64).stderr
