"""The real commands behind a PgBouncer with two server connections, which keep no state."""

import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import psycopg
import pytest

from tests.e2e.conftest import Installation
from tests.e2e.pgbouncer import pgbouncer
from tests.e2e.processes import postgresql
from tests.support import wait_for
from tests.webapp.helpers import trace
from webapp.cli.supervisor import free_port

pytestmark = pytest.mark.slow
MOMENT = "2026-01-02T03:04:05+00:00"
_PRELUDE = """
from webapp.core import bootstrap
bootstrap.set_up_django()
from django.db import OperationalError, connection, transaction
from webapp.projects.models import Project
from webapp.traces import database
"""


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """An installation whose empty database three processes have migrated at once."""
    folder = tmp_path_factory.mktemp("pooled")
    with postgresql() as server, psycopg.connect(server.url, autocommit=True) as direct:
        # Django sets its time zone once for a connection, and would misread every moment here.
        direct.execute("ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'")
        with pgbouncer(server.url, pool_size=2) as pooler:
            environment = os.environ | {
                "DATABASE_URL": pooler.url,
                "CELERY_BROKER_URL": "",
                "TRACEWHEEL_HOME": str(folder / "home"),
                "TRACEWHEEL_SECRET_KEY": "one for all",
            }
            installation = Installation(folder, environment)
            installation.direct = direct

            def migrate(name):
                # Each has its own folder, so the lock in that cannot help.
                return installation.run("migrate", TRACEWHEEL_HOME=str(folder / name))

            with ThreadPoolExecutor() as pool:
                installation.migrations = list(pool.map(migrate, "abc"))
            yield installation


def printed_by(installation, code):
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(code)]
    return subprocess.check_output(command, env=installation.environment, text=True).split()


def test_processes_that_start_together_migrate_once(pooled):
    assert [(done.returncode, done.stderr) for done in pooled.migrations] == [(0, "")] * 3
    query = "SELECT count(*) - count(DISTINCT (app, name)) FROM django_migrations"
    assert pooled.direct.execute(query).fetchone() == (0,)
    assert pooled.direct.execute("SELECT * FROM pg_locks WHERE locktype = 'advisory'").rowcount == 0


def test_a_lock_timeout_holds_in_each_transaction_and_then_ends(pooled):
    code = """
        def wait_for_lock():
            database.select("SELECT pg_advisory_xact_lock(7)")

        with database.lock_timeout(1):
            for wait in (wait_for_lock, transaction.atomic(wait_for_lock)):
                try:
                    wait()
                except OperationalError as error:
                    print(type(error.__cause__).__name__)
        with transaction.atomic():
            with database.lock_timeout(2):
                print(*database.select("SHOW lock_timeout")[0])
            print(*database.select("SHOW lock_timeout")[0])
    """
    with pooled.direct.transaction():
        pooled.direct.execute("SELECT pg_advisory_xact_lock(7)")
        assert printed_by(pooled, code) == ["LockNotAvailable", "LockNotAvailable", "2s", "0"]


def test_a_large_result_is_read_in_bounded_memory_while_its_reader_commits(pooled):
    code = """
        import tracemalloc
        from django.db.models.expressions import RawSQL

        project = Project.objects.create(name="large")
        rows = Project.objects.filter(pk=project.pk).annotate(
            number=RawSQL("generate_series(1, 2000)", []),
            text=RawSQL("repeat(md5(random()::text), 2000)", []),
        )
        tracemalloc.start()
        characters = 0
        for number, text in rows.values_list("number", "text").iterator(20):
            characters += len(text)
            if number % 500 == 0:
                with transaction.atomic():
                    Project.objects.filter(pk=project.pk).update(retention_days=number)
        print(characters, tracemalloc.get_traced_memory()[1])
        print(Project.objects.get(name="large").retention_days)
        project.delete()
    """
    characters, peak_bytes, last_write = map(int, printed_by(pooled, code))
    assert (characters, last_write) == (128_000_000, 2000)
    assert peak_bytes < 16_000_000


def test_ingest_export_gathering_erasure_and_a_backup_work(pooled, tmp_path):
    port = free_port()
    pooled.url = f"http://127.0.0.1:{port}"
    api = pooled.project("shop", "--upstream", "http://127.0.0.1:1/v1")

    def is_ready():
        with suppress(httpx.TransportError):
            return api.get("/readyz").is_success

    def send(batch):
        labels = [{"verdict": "bad", "correction": "Soon.", "source": "reviewer"}]
        fields = {"user_id": f"user-{batch}", "timestamp": MOMENT, "labels": labels}
        records = [trace(f"Where is parcel {batch} {n}?", **fields) for n in range(50)]
        return api.post("/api/v1/traces", json=records).status_code

    def exported():
        return [json.loads(line) for line in api.get("/api/v1/export").text.splitlines()]

    with pooled.service("web", "--port", port).running():
        wait_for(is_ready)
        with ThreadPoolExecutor(6) as pool:
            assert set(pool.map(send, range(6))) == {200}
        assert [row["timestamp"] for row in exported()] == [MOMENT] * 300

        erasure = api.post("/api/v1/erasures", json={"user_id": "user-0"}).json()["id"]
        code = f"""
            from webapp.datasets.gathering import GatherOptions, gather
            from webapp.privacy.models import Erasure
            from webapp.traces.models import Split

            Erasure.perform({erasure})
            project = Project.objects.get(name="shop")
            print(sum(len(gather(project, split, GatherOptions()).tasks) for split in Split))
        """
        assert printed_by(pooled, code) == ["250"]
        assert len(exported()) == 250

    backup = tmp_path / "all.zip"
    assert "250 traces" in pooled.run("backup", backup).stdout
    pooled.direct.execute("CREATE DATABASE restored")
    url = pooled.environment["DATABASE_URL"].removesuffix("postgres") + "restored"
    restored = pooled.run(
        "restore", backup, DATABASE_URL=url, TRACEWHEEL_HOME=str(tmp_path / "new")
    )
    assert "250 traces" in restored.stdout, restored.stderr
