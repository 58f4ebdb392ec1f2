"""From ingest to rollback and erasure with no shared disk, while each part is killed in turn."""

import gzip
import itertools
import json
import re
from collections import Counter
from typing import get_args

import httpx
import pytest
from redis import Redis

from learning.training.config import Symptom
from tests import tiny
from tests.e2e.cluster import SERVERS, WEBS, WORKERS, Cluster
from tests.e2e.cluster_actors import ASKED, Admin, Judge, Users
from tests.stand_in import stand_in
from tests.support import wait_for
from tests.webapp.helpers import trace

pytestmark = pytest.mark.slow

QUESTIONS = [text for text, _ in tiny.questions(120)]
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
        self.api("POST", "traces", corrected([SAID], NEW_ANSWER, user_id=USER))

        uploaded = corrected(QUESTIONS[41:80], NEW_ANSWER)
        theirs = corrected([f"{SAID} {QUESTIONS[80]}"], NEW_ANSWER, user_id=USER)
        self.admin.start_import(self.admin.upload(uploaded + theirs))
        wait_for(lambda: len(self.api("GET", f"traces?tag={NEW_ANSWER}&limit=100")["items"]) == 65)
        self.users.traces += [record["id"] for record in uploaded]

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
            # The trainer goes on, and cannot store its step.
            self.judge.let_through()
            self.users.ask(messages=tiny.messages(SAID), user=USER)
            self.users.wait_for_more(self.users.calls)
            assert any("/spool/" in file for file in self.cluster.files_with(MARKER))
            wait_for(lambda: self._leave_a_call_with(WEBS[1]))
            self.cluster.parts[WEBS[1]].kill()
        # A process cannot start until the database answers.
        self.api("GET", "candidates")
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
        wait_for(lambda: self._run(3)["summary"].get("sampler") and self.judge.waiting)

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

    def _leave_a_call_with(self, web):
        """Call the gateway, and say whether the call is in that process's spool."""
        call, _ = self.users.ask()
        self.users.calls.append(call)
        return any(f"/{web}/home/spool/" in file for file in self.cluster.files_with(call))

    def _start_run(self, answer, **config):
        self.api("POST", "runs", {"config": CONFIG | config, "filter": {"tag": [answer]}})

    def _run(self, number):
        run = self.api("GET", f"runs/{number}")
        assert run["state"] != "failed", run["error"]
        return run

    def _steps(self):
        history = self._run(2)["history"]
        return [entry for entry in history if entry["stage"] == "grpo" and entry["step"] > 0]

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
