import json
import os
import re
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.processes import Process, kill_with_children
from tests.e2e.watched_browser import WatchedBrowser
from tests.support import wait_for

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


class Installation:
    """The `tracewheel` command, on a data folder and a database of its own."""

    def __init__(self, folder, environment):
        self.folder = folder
        self.environment = environment
        self.log = folder / "up.log"
        self.process = self.url = self.setup_link = None
        self.command = str(Path(sys.executable).with_name("tracewheel"))

    def run(self, *arguments, **environment):
        return subprocess.run(
            [self.command, *map(str, arguments)],
            env=self.environment | environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=400,
        )

    def up(self, *options):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [self.command, "up", "--port", "0", *options],
                env=self.environment,
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        wait_for(lambda: "is ready" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()
        self.url, *links = re.findall(r"(http://\S+)/\n", self.log.read_text())
        self.setup_link = links[0] + "/" if links else None

    def service(self, *arguments):
        log = self.folder / "services.log"
        return Process([self.command, *arguments], log, env=self.environment, cwd=self.folder)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            self.process.wait(60)

    def kill(self):
        """End it without the seconds that a worker takes to stop in good order."""
        if self.process and self.process.poll() is None:
            kill_with_children(psutil.Process(self.process.pid))
            self.process.wait()

    def project(self, name, *options):
        """An HTTP client with the new project's key."""
        key = json.loads(self.run("project", "create", name, "--json", *options).stdout)["api_key"]
        return self.client(key)

    def client(self, key):
        headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=300)


@pytest.fixture
def installation(tmp_path, tiny_model, request):
    environment = os.environ | {
        "TRACEWHEEL_HOME": str(tmp_path / "home"),
        "TRACEWHEEL_BASE_MODEL": tiny_model,
    }
    environment.pop("DJANGO_SETTINGS_MODULE", None)
    if server := os.environ.get("DATABASE_URL"):
        name = f"tracewheel_{uuid.uuid4().hex}"
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        environment["DATABASE_URL"] = f"{server.rpartition('/')[0]}/{name}"
    else:
        (tmp_path / "home").mkdir()
        shutil.copy(request.getfixturevalue("migrated"), tmp_path / "home")
    if broker := os.environ.get("CELERY_BROKER_URL"):
        # A Redis database for each test process, or their workers would take each other's jobs.
        number = 1 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        environment["CELERY_BROKER_URL"] = f"{broker.rpartition('/')[0]}/{number}"
    installed = Installation(tmp_path, environment)
    yield installed
    installed.kill()
    if installed.log.exists():
        print(installed.log.read_text())
    if server:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def browser():
    """The test fails if any page that it opens logs an error, or has a script or request fail."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("Chromium is not on PATH")
    # The other test process may hold the cores for longer than the usual five seconds.
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        watched = WatchedBrowser(launched)
        yield watched
        # The server has gone by now, so whatever the pages report from here on does not count.
        problems = list(watched.problems)
        launched.close()
    assert problems == []


@pytest.fixture
def page(browser):
    return browser.new_page()
