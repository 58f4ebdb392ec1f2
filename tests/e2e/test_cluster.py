"""From ingest to rollback and erasure with no shared disk, while each part is killed in turn."""

import gzip
import itertools
import json
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import get_args

import httpx
import pytest
from redis import Redis

from learning.training.config import Symptom
from tests import tiny
from tests.e2e.cluster import SERVERS, WEBS, WORKERS, Cluster
from tests.stand_in import for_groups_too, stand_in
from tests.support import wait_for
from tests.webapp.helpers import trace

pytestmark = pytest.mark.slow

QUESTIONS = [text for text, _ in tiny.questions(120)]
ASKED = {"messages": tiny.messages("just now dog here"), "max_tokens": 2, "temperature": 0}
# The first run teaches one answer to every question, and the second run another.
OLD_ANSWER = "pear"
NEW_ANSWER = "apple"
STEPS = 14
CONFIG = {
    "warm_start_epochs": 10,
    "warm_start_rate": 3e-3,
    "tasks_per_step": 2,
    "group_size": 3,
    "max_new_tokens": 3,
    "rollouts": "server",
    "validate_every": 1,
    "validation_tasks": 0,
    "patience": 0,
    "unwatched": get_args(Symptom),
}
MARKER = "Zephyrquill"
USER = "vexmarrow@example.org"
SAID = f"I am {MARKER}."


class Judge:
    """Holds each call until it is let through, so a run advances only when the test wants it to."""

    def __init__(self):
        self.waiting = []
        self.holds = False

    def answer(self, data):
        may_answer = threading.Event()
        self.waiting.append(may_answer)
        if self.holds:
            may_answer.wait()
        return for_groups_too(lambda _: {"choice": "good"})(data)

    def let_through(self):
        while self.waiting:
            self.waiting.pop().set()

    def open(self):
        self.holds = False
        self.let_through()


class Users:
    """An app that takes the web processes in turn, and remembers all that was acknowledged."""

    def __init__(self, cluster):
        self._app = cluster.app
        self._urls = itertools.cycle(cluster.urls)
        self._clients = []
        self.traces = []
        self.labels = []
        self.calls = []

    def api(self, method, route, body=None):
        """Try again while a part is away, as a sender does."""

        def attempt():
            with suppress(httpx.TransportError):
                reply = self._app.request(method, f"{next(self._urls)}/api/v1/{route}", json=body)
                assert reply.is_success or reply.status_code == 503, (route, reply.text)
                return reply.is_success and reply

        return wait_for(attempt).json()

    def send(self, records):
        self.api("POST", "traces", records)
        self.traces += [record["id"] for record in records]

    def rate(self, trace_id, verdict):
        self.api("POST", "feedback", {"trace_id": trace_id, "verdict": verdict})
        self.labels.append(trace_id)

    def ask(self, **fields):
        """Call the gateway. A web process that is alive must answer, whatever else is away."""

        def attempt():
            with suppress(httpx.TransportError):
                url = f"{next(self._urls)}/v1/chat/completions"
                return self._app.post(url, json=ASKED | {"model": "shop"} | fields)

        reply = wait_for(attempt)
        assert reply.is_success, reply.text
        return reply.json()["id"], reply.json()["choices"][0]["message"]["content"]

    def answers(self):
        """Return what the gateway says to several users, through both web processes."""
        return {self.ask(user=f"reader-{number}")[1] for number in range(8)}

    @contextmanager
    def in_background(self):
        stop = threading.Event()

        def send_traces():
            while not stop.wait(1):
                name = f"sent-{len(self.labels)}"
                self.send([trace(f"Where is {name}?", id=name, split="train")])
                self.rate(name, "good")

        def call_the_gateway():
            while not stop.wait(1):
                self.calls.append(self.ask()[0])

        with ThreadPoolExecutor() as pool:
            self._clients = [pool.submit(send_traces), pool.submit(call_the_gateway)]
            try:
                yield
            finally:
                stop.set()
        self._check_clients()

    def wait_for_more(self, *acknowledged):
        for ids in acknowledged:
            wanted = len(ids) + 2
            wait_for(lambda ids=ids, wanted=wanted: self._check_clients() or len(ids) >= wanted)

    def _check_clients(self):
        for client in self._clients:
            if client.done():
                client.result()


class Admin:
    """The admin's browser, whose requests may each reach either web process."""

    def __init__(self, cluster):
        self._urls = itertools.cycle(cluster.urls)
        self._cookies = {"csrftoken": "x" * 32}
        link = re.search(r"/setup/\S+", cluster.parts[WEBS[1]].log.read_text())[0]
        reply = self._post(link, data={"username": "ada", "password": "correct horse"})
        self._cookies["sessionid"] = reply.cookies["sessionid"]

    def upload(self, records):
        lines = "\n".join(map(json.dumps, records)).encode()
        return self._post("/p/shop/imports/", files={"file": ("a.jsonl.gz", gzip.compress(lines))})

    def start_import(self, upload):
        assert self._post(upload.headers["Location"]).status_code == 302

    def _post(self, route, **content):
        # httpx would not send a secure cookie over plain HTTP.
        cookies = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        headers = {"Cookie": cookies, "X-CSRFToken": self._cookies["csrftoken"]}
        return httpx.post(next(self._urls) + route, headers=headers, timeout=120, **content)


def corrected(texts, answer, split="train", **fields):
    label = {"verdict": "bad", "correction": answer, "source": "reviewer", "at_random": True}
    fields |= {"labels": [label], "split": split, "tags": [answer]}
    return [trace(text, "?", id=text, **fields) for text in texts]


class Journey:
    """The test's stages, in their order."""

    def __init__(self, cluster, judge):
        self.cluster = cluster
        self.judge = judge
        self.users = Users(cluster)
        self.admin = Admin(cluster)
        self.api = self.users.api

    def ingest(self):
        self.users.send(corrected(QUESTIONS[:16], OLD_ANSWER))
        self.users.send(corrected(QUESTIONS[16:40], NEW_ANSWER, "held-out"))
        self.users.send(corrected([f"{SAID} {QUESTIONS[40]}"], NEW_ANSWER, user_id=USER))

        uploaded = corrected(QUESTIONS[41:80], NEW_ANSWER)
        theirs = corrected([f"{SAID} {QUESTIONS[80]}"], NEW_ANSWER, user_id=USER)
        self.admin.start_import(self.admin.upload(uploaded + theirs))
        wait_for(lambda: len(self.api("GET", f"traces?tag={NEW_ANSWER}&limit=100")["items"]) == 65)
        self.users.traces += [record["id"] for record in uploaded]
        self.users.traces.remove(f"{SAID} {QUESTIONS[40]}")

    def put_a_first_adapter_in_service(self):
        audit = {"kind": "judge", "name": "Apt", "role": "audit", "criterion": "It is apt."}
        self.api("POST", "rubrics", {"terms": [*tiny.EXACT.model_dump()["terms"], audit]})
        rule = {"auto_promote": True, "max_latency_ratio": None, "holdback_percent": 0}
        self.api("PUT", "preferences", {"release_rule": rule})
        wait_for(lambda: len(self._replicas()) == 2)
        self._start_run(OLD_ANSWER, steps=0)

        with self.cluster.without(WEBS[0]):
            self._see_traffic_go_on()
        self.cluster.wait_until_ready()

        wait_for(lambda: self._run(1)["state"] == "done")
        wait_for(lambda: self.api("GET", "releases")["items"])
        self.api("POST", "releases/1/override", {"reason": "A rollback needs an adapter."})
        self._see_both_servers_serve("run-1", OLD_ANSWER)

    def lose_the_worker_that_trains(self):
        self.judge.holds = True
        self._start_run(NEW_ANSWER, steps=STEPS)
        self._see_the_run_go_on(steps=2)

        [name] = [name for name in WORKERS if self._is_training(name)]
        [other] = set(WORKERS) - {name}
        with self.cluster.without(name):
            before = self._steps()
            self._see_the_run_go_on()
            assert self._is_training(other)
        # Only the last may have been reported and not saved. A repeated step has another duration.
        assert self._steps()[: len(before) - 1] == before[:-1]

    def lose_the_scheduler_redis_and_a_server(self):
        for name in ("scheduler", "redis"):
            with self.cluster.without(name):
                self._see_traffic_go_on()
                self._see_the_run_go_on()
        with self.cluster.without_server(SERVERS[0]):
            assert self.users.answers() == {OLD_ANSWER}
            self._see_the_run_go_on()
        self._see_both_servers_serve("run-1", OLD_ANSWER)

    def lose_the_database(self):
        with self.cluster.without("postgresql"):
            self.judge.let_through()
            self.users.ask(messages=tiny.messages(SAID), user=USER)
            self.users.wait_for_more(self.users.calls)
            assert any("/spool/" in file for file in self.cluster.files_with(MARKER))
            # These calls are now on one disk alone.
            self.cluster.parts[WEBS[1]].kill()
        wait_for(lambda: self.api("GET", "candidates"))
        self.cluster.parts[WEBS[1]].start()
        self.cluster.wait_until_ready()
        self._see_traffic_go_on()
        self._see_the_run_go_on()

    def lose_the_store(self):
        with self.cluster.garage.away():
            assert self.admin.upload([trace()]).status_code == 503
            wait_for(lambda: self.judge.let_through() or self._run(2)["state"] == "paused")
            assert re.match(r"The object store s3://\S+ is away", self._run(2)["error"])
            assert self.users.answers() == {OLD_ANSWER}
            self._see_traffic_go_on()
        self.judge.open()
        wait_for(lambda: self._run(2)["state"] == "done")
        assert [entry["step"] for entry in self._steps()] == [*range(1, STEPS + 1)]

    def pass_the_gate_without_pgbouncer(self):
        def status():
            release = self.api("GET", "releases/2")
            assert release["status"] in ("offline", "live", "passed", "promoted"), release["reason"]
            return release["status"]

        numbers = itertools.count()

        def rate_replies():
            for number in itertools.islice(numbers, 4):
                call, said = self.users.ask(user=f"rater-{number}")
                self.users.calls.append(call)
                self.users.rate(call, "good" if said == NEW_ANSWER else "bad")

        wait_for(lambda: len(self.api("GET", "releases")["items"]) == 2)
        wait_for(lambda: status() == "live")
        rate_replies()
        with self.cluster.without("pgbouncer"):
            self.users.wait_for_more(self.users.calls)
        wait_for(lambda: rate_replies() or status() == "promoted")
        self._see_both_servers_serve("run-2", NEW_ANSWER)

    def roll_back(self):
        """Each answer comes from the one server that is left."""
        with self.cluster.without_server(SERVERS[1]):
            assert self.users.answers() == {NEW_ANSWER}
            self.api("POST", "releases/2/rollback")
            assert self.users.answers() == {OLD_ANSWER}
        self._see_both_servers_serve("run-1", OLD_ANSWER)

    def erase_a_user(self):
        assert self.admin.upload([trace(SAID, user_id=USER)]).status_code == 302
        self.judge.holds = True
        self.judge.let_through()
        self._start_run(NEW_ANSWER, steps=STEPS, seed=1, warm_start_epochs=0)
        wait_for(lambda: self._run(3)["state"] == "running" and self.judge.waiting)

        # No text stays in Redis for long enough to be seen, so the search is shown some.
        with Redis.from_url(self.cluster.parts["redis"].url) as client:
            client.hset("planted", "calls", gzip.compress(SAID.encode() * 9))
            places = self.cluster.places_with(MARKER)
            client.delete("planted")
        kinds = {"table traces_original", "object uploads", "object runs", "redis planted"}
        assert kinds <= {place.partition("/")[0] for place in places}

        route = f"erasures/{self.api('POST', 'erasures', {'user_id': USER})['id']}"
        wait_for(lambda: self.api("GET", route)["state"] in ("done", "failed"))
        report = self.api("GET", route)
        assert (report["error"], report["traces"], report["cancelled_run"]) == ("", 3, 3)
        assert "run-2" in report["adapters"]
        assert [self.cluster.places_with(text) for text in (MARKER, USER)] == [set(), set()]

    def find_all_that_was_acknowledged(self):
        lines = self.cluster.app.get("/api/v1/export").text.splitlines()
        stored = [json.loads(line) for line in lines]
        copies = Counter(record["id"] for record in stored)
        assert [name for name in self.users.traces + self.users.calls if copies[name] != 1] == []
        labels = {record["id"]: len(record["labels"]) for record in stored}
        assert [name for name in self.users.labels if labels[name] != 1] == []

        for part in self.cluster.parts.values():
            part.check()
        doctor = self.cluster.operator.run("doctor")
        assert doctor.returncode == 0, doctor.stdout

    def _start_run(self, answer, **config):
        self.api("POST", "runs", {"config": CONFIG | config, "filter": {"tag": [answer]}})

    def _run(self, number):
        run = self.api("GET", f"runs/{number}")
        assert run["state"] != "failed", run["error"]
        return run

    def _steps(self):
        return [entry for entry in self._run(2)["history"] if entry["stage"] == "grpo"]

    def _is_training(self, worker):
        """The first run's trainer may still be exiting."""
        commands = map(" ".join, self.cluster.parts[worker].children())
        return any("webapp.training Run 2 " in command for command in commands)

    def _replicas(self):
        return self.api("GET", "deployments")["items"][0]["replicas"]

    def _see_the_run_go_on(self, steps=1):
        """Let the run take more steps, and return when the next one waits for the judge."""
        wanted = len(self._steps()) + steps

        def has_gone_on():
            # The call is seen first, so that it cannot be that of a step which is not counted yet.
            is_waiting = bool(self.judge.waiting)
            if len(self._steps()) >= wanted:
                return is_waiting
            if is_waiting:
                self.judge.let_through()
            return False

        wait_for(has_gone_on)

    def _see_traffic_go_on(self):
        self.users.wait_for_more(self.users.calls, self.users.labels)

    def _see_both_servers_serve(self, name, answer):
        [champion] = [item for item in self.api("GET", "candidates")["items"] if item["champion"]]
        assert champion["name"] == name
        adapter = champion["adapter"]["name"]
        for server in (self.cluster.parts[name] for name in SERVERS):
            wait_for(lambda server=server: adapter in server.models())
            url = f"{server.url}/chat/completions"
            reply = httpx.post(url, json=ASKED | {"model": adapter}, timeout=120).json()
            assert reply["choices"][0]["message"]["content"] == answer
        assert all((self.cluster.disks / name / "adapters" / adapter).is_dir() for name in SERVERS)
        wait_for(lambda: [replica["error"] for replica in self._replicas()] == ["", ""])
        assert self.users.answers() == {answer}


@pytest.fixture
def journey(tmp_path, garage, tiny_model):
    judge = Judge()
    cluster = Cluster(tmp_path, garage)
    with stand_in(judge.answer) as service, cluster.running(tiny_model, service.url):
        try:
            yield Journey(cluster, judge)
        finally:
            judge.open()
            for log in sorted(cluster.logs.iterdir()):
                print(f"{log.name}:\n{log.read_text()[-4000:]}")


def test_nothing_is_lost_from_ingest_to_rollback_and_an_erasure_reaches_every_copy(journey):
    with journey.users.in_background():
        journey.ingest()
        journey.put_a_first_adapter_in_service()
        journey.lose_the_worker_that_trains()
        journey.lose_the_scheduler_redis_and_a_server()
        journey.lose_the_database()
        journey.lose_the_store()
        journey.pass_the_gate_without_pgbouncer()
        journey.roll_back()
    journey.erase_a_user()
    journey.find_all_that_was_acknowledged()
