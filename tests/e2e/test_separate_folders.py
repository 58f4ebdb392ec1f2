"""Two web processes and a worker on PostgreSQL and Redis, each with a data folder of its own."""

import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.e2e.processes import Process, postgresql, redis
from tests.support import serving, wait_for
from webapp.cli.supervisor import free_port

pytestmark = pytest.mark.slow

TRACEWHEEL = Path(sys.executable).with_name("tracewheel")
MAKE_PROJECT = """
from webapp.core.bootstrap import migrate
from webapp.onboarding.actions import start_project
migrate()
print(start_project(name="shop", actor="test")[1])
"""
REVOKE_KEYS = """
import httpx
from webapp.projects.actions import create_api_key, revoke_api_key
from webapp.projects.models import Project
project = Project.objects.get()
with httpx.Client(base_url="{url}") as web:
    for _ in range(5):
        key = create_api_key(project=project, name="app", scopes=["inference"], actor="test")
        web.headers["Authorization"] = "Bearer " + key
        print(web.get("/v1/models").status_code)
        revoke_api_key(key=project.keys.latest("pk"), actor="test")
        print(web.get("/v1/models").status_code)
"""


async def name_the_model(request):
    model = (await request.json())["model"]
    return JSONResponse({"choices": [{"message": {"content": model}, "finish_reason": "stop"}]})


class Web(Process):
    def __init__(self, home, environment, key):
        port = free_port()
        environment = environment | {"TRACEWHEEL_HOME": str(home)}
        command = [TRACEWHEEL, "web", "--port", port]
        super().__init__(command, home.with_suffix(".log"), env=environment)
        self.home = home
        self.url = f"http://127.0.0.1:{port}"
        headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
        self.client = httpx.Client(base_url=self.url, headers=headers, timeout=60)

    def wait_until_ready(self):
        def is_ready():
            self.check()
            with suppress(httpx.TransportError):
                return (
                    self.client.get("/readyz").is_success and self.api("GET", "traces").is_success
                )

        wait_for(is_ready)

    def terminate(self):
        self._process.terminate()
        self._process.wait(60)

    def api(self, method, route, body=None):
        return self.client.request(method, f"/api/v1/{route}", json=body)

    def ask(self, **fields):
        body = {"model": "shop", "input": uuid.uuid4().hex} | fields
        return self.client.post("/v1/responses", json=body).raise_for_status().json()

    def has(self, reply):
        return self.api("GET", f"traces/{reply['id']}").is_success

    def metric(self, name):
        lines = self.client.get("/metrics").text.splitlines()
        [line] = [line for line in lines if line.startswith(f"tracewheel_{name} ")]
        return float(line.split()[1])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, garage):
    folder = tmp_path_factory.mktemp("separate-folders")
    with ExitStack() as held:
        routes = [Route("/v1/chat/completions", name_the_model, methods=["POST"])]
        provider = held.enter_context(serving(Starlette(routes=routes)))
        database = held.enter_context(postgresql())
        broker = held.enter_context(redis(folder).running())
        environment = os.environ | {
            "DATABASE_URL": database.url,
            "CELERY_BROKER_URL": broker.url,
            "TRACEWHEEL_SECRET_KEY": "the same in every process",
            "TRACEWHEEL_HOME": str(folder / "worker"),
        }
        environment |= garage.environment(garage.new_url())
        environment.pop("DJANGO_SETTINGS_MODULE", None)

        def run(code):
            command = [TRACEWHEEL, "manage", "shell", "-v", "0", "-c", code]
            return subprocess.check_output(command, env=environment, text=True).split()

        [key] = run(MAKE_PROJECT)
        first, second = (Web(folder / name, environment, key) for name in ("first", "second"))
        command = [TRACEWHEEL, "worker", "--queues", "ingest"]
        for process in (first, second, Process(command, folder / "worker.log", env=environment)):
            held.enter_context(process.running())
        first.wait_until_ready()
        second.wait_until_ready()

        for name in ("red", "blue"):
            added = {"name": name, "model": name, "url": f"{provider}/v1"}
            first.api("POST", "candidates", added).raise_for_status()
        first.api("PUT", "champion", {"candidate": "red"}).raise_for_status()
        # A test may begin by killing the database, and each process then keeps the routing it has.
        for web in (first, second):
            assert web.ask()["output"][0]["content"][0]["text"] == "red"
        yield SimpleNamespace(first=first, second=second, database=database, broker=broker, run=run)
        print(first.log.read_text()[-5000:], second.log.read_text()[-5000:])


@contextmanager
def away(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


def test_a_new_champion_and_a_revoked_key_hold_at_once_on_the_other_process(cluster):
    for name in ("blue", "red") * 5:
        cluster.first.api("PUT", "champion", {"candidate": name}).raise_for_status()
        assert cluster.second.ask()["output"][0]["content"][0]["text"] == name
    assert cluster.run(REVOKE_KEYS.format(url=cluster.second.url)) == ["200", "401"] * 5


def test_a_call_is_found_labelled_and_continued_at_once_through_the_other_process(cluster):
    for here, there in [(cluster.first, cluster.second), (cluster.second, cluster.first)] * 5:
        reply = here.ask()
        # Traces are listed by arrival, and the other process may store an earlier call later.
        listed = there.api("GET", "traces").json()["items"]
        assert reply["id"] in [trace["id"] for trace in listed]

        reply = here.ask()
        there.api("POST", "feedback", {"trace_id": reply["id"], "verdict": "bad"})
        assert len(there.api("GET", f"traces/{reply['id']}").json()["labels"]) == 1

        reply = there.ask(previous_response_id=here.ask()["id"])
        assert len(here.api("GET", f"traces/{reply['id']}").json()["calls"]) == 2


def test_lost_calls_are_counted_and_dismissed_from_any_folder(cluster):
    # A process that was killed with three calls in memory leaves this.
    (cluster.second.home / "spool" / "held-killed-3").touch()
    wait_for(lambda: cluster.first.metric("undismissed_lost_calls") == 3, 30)
    assert cluster.second.metric("undismissed_lost_calls") == 3
    cluster.run("from webapp.core.disk_full import dismiss_lost_calls; dismiss_lost_calls()")
    assert cluster.first.metric("undismissed_lost_calls") == 0


def test_without_redis_calls_are_served_and_stored_and_routing_follows(cluster):
    with away(cluster.broker):
        cluster.first.api("PUT", "champion", {"candidate": "blue"}).raise_for_status()
        wait_for(lambda: cluster.second.ask()["output"][0]["content"][0]["text"] == "blue", 30)
        reply = cluster.second.ask()
        wait_for(lambda: cluster.first.has(reply), 30)
    wait_for(lambda: all(cluster.first.has(cluster.second.ask()) for _ in range(10)), 30)


def test_a_successor_stores_a_killed_processs_calls_but_not_an_erased_users(cluster):
    first, second = cluster.first, cluster.second
    with away(cluster.database):
        erased = second.ask(user="ada")
        kept = second.ask(user="bo")
        second.kill()
    first.wait_until_ready()
    erasure = f"erasures/{first.api('POST', 'erasures', {'user_id': 'ada'}).json()['id']}"
    wait_for(lambda: first.api("GET", erasure).json()["state"] == "done", 120)

    second.start()
    second.wait_until_ready()
    wait_for(lambda: first.has(kept), 30)
    assert (first.has(erased), first.api("GET", erasure).json()["late_calls"]) == (False, 1)


def test_a_process_that_is_stopped_loses_no_call_with_its_disk(cluster):
    first, second = cluster.first, cluster.second
    drained = [second.ask() for _ in range(5)]
    second.terminate()
    shutil.rmtree(second.home)
    assert all(map(first.has, drained))

    second.start()
    second.wait_until_ready()
    with away(cluster.database):
        handed_over = [second.ask() for _ in range(5)]
        second.terminate()
        shutil.rmtree(second.home)
    first.wait_until_ready()
    wait_for(lambda: all(map(first.has, handed_over)), 30)

    # The other tests share this process.
    second.start()
    second.wait_until_ready()
