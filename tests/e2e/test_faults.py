"""Traffic, judging and training on PostgreSQL and Redis, while each part is killed in turn."""

import itertools
import json
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace
from typing import get_args

import httpx
import psycopg
import pytest

from learning.training.config import Symptom
from tests import tiny, tiny_agent
from tests.e2e.processes import ModelServer, postgresql, redis
from tests.e2e.test_unattended import TERMS, verdict
from tests.stand_in import stand_in
from tests.support import wait_for
from tests.webapp.helpers import trace
from webapp.cli.supervisor import free_port

pytestmark = pytest.mark.slow
QUESTIONS = tiny.questions(2000)
PROMPT = {"system_prompt": "please"}


@pytest.fixture
def stack(installation, tiny_model, tmp_path):
    with ExitStack() as held:
        hurry = threading.Event()
        # Slow until told otherwise, so that the run and the judging outlast the faults.
        judge = held.enter_context(stand_in(lambda data: (hurry.wait(0.5), verdict(data))[1]))
        serve = [sys.executable, "-m", "learning.server", tiny_model]
        parts = {
            "postgresql": held.enter_context(postgresql()),
            "redis": redis(tmp_path),
            "inference": ModelServer(tiny_model, serve, tmp_path / "inference.log"),
        }
        installation.environment |= {
            "DATABASE_URL": parts["postgresql"].url,
            "CELERY_BROKER_URL": parts["redis"].url,
            "TRACEWHEEL_UPSTREAM": parts["inference"].url,
            "TRACEWHEEL_JUDGE_URL": judge.url,
            "TRACEWHEEL_JUDGE_MODEL": "m",
            "TRACEWHEEL_STRANDED_SECONDS": "10",
        }
        ports = [free_port(), free_port()]
        parts |= {
            "web": installation.service("web", "--port", ports[0]),
            "second web": installation.service("web", "--port", ports[1]),
            "upkeep": installation.service("worker", "--queues", "upkeep,ingest"),
            "worker": installation.service("worker", "--queues", "judging,training"),
            "scheduler": installation.service("scheduler"),
        }
        for name, part in parts.items():
            if name != "postgresql":
                held.enter_context(part.running())
        urls = [f"http://127.0.0.1:{port}" for port in ports]
        installation.url = urls[0]
        app = installation.project("shop")
        yield SimpleNamespace(parts=parts, urls=urls, hurry=hurry, judge=judge, app=app)
        hurry.set()
        print(parts["web"].log.read_text()[-20_000:])


class Traffic:
    """Senders that try again, at the other web process, until they are acknowledged."""

    def __init__(self, app, urls):
        self._app = app
        self._urls = itertools.cycle(urls)
        self.stop = threading.Event()
        self.traces = []
        self.labels = []
        self.replies = []

    def attempt(self, method, route, body=None):
        with suppress(httpx.TransportError):
            reply = self._app.request(method, next(self._urls) + route, json=body)
            assert reply.status_code in (200, 502, 503), (route, reply.text)
            return reply.json() if reply.is_success else None

    def insist(self, method, route, body=None):
        return wait_for(lambda: self.attempt(method, f"/api/v1/{route}", body))

    def send_traces(self):
        while not self.stop.wait(0.2):
            name = f"sent-{len(self.traces)}"
            self.insist("POST", "traces", trace(*QUESTIONS[200 + len(self.traces)], id=name))
            self.traces.append(name)
            self.insist("POST", "feedback", {"trace_id": name, "verdict": "good"})
            self.labels.append(name)

    def call_the_gateway(self):
        asked = {"model": "shop", "messages": tiny.messages("just now dog here"), "max_tokens": 2}
        while not self.stop.wait(0.2):
            if reply := self.attempt("POST", "/v1/chat/completions", asked):
                self.replies.append(reply["id"])

    def watch_the_champion(self):
        while not self.stop.wait(0.5):
            candidates = self.insist("GET", "candidates")["items"]
            assert [candidate["name"] for candidate in candidates if candidate["champion"]] == [
                "run-1"
            ]


def test_nothing_acknowledged_is_lost_and_no_job_stays_stuck(stack, installation):
    traffic = Traffic(stack.app, stack.urls)
    ask = traffic.insist
    label = {"verdict": "bad", "source": "reviewer"}
    seeds = [
        trace(text, "?", labels=[label | {"correction": kind}]) for text, kind in QUESTIONS[:200]
    ]
    ask("POST", "traces", seeds)
    # The judge skips groups that are all alike, but not in an audit, which so slows every step.
    audit = {"kind": "judge", "name": "Apt", "role": "audit", "criterion": "It is apt."}
    ask("POST", "rubrics", {"terms": [*TERMS, audit]})
    ask("POST", "runs", {"config": {"steps": 0, "warm_start_epochs": 1, "validation_tasks": 0}})
    wait_for(lambda: ask("GET", "releases")["items"])
    ask("POST", "releases/1/override", {"reason": "The faults need an adapter in service."})
    ask("POST", "rules", {"name": "quality"})
    ask("POST", "traces", [tiny_agent.trace(n, labels=[label]) for n in range(40)])
    ask("PUT", "environment", {"max_turns": 2})
    config = {
        "max_new_tokens": 4,
        "steps": 100,
        "tasks_per_step": 2,
        "group_size": 8,
        "validation_tasks": 0,
    }
    ask("POST", "runs", {"config": config | {"unwatched": get_args(Symptom)}, "gate": False})

    with ThreadPoolExecutor() as pool:
        clients = (traffic.send_traces, traffic.call_the_gateway, traffic.watch_the_champion)
        running = [pool.submit(client) for client in clients]
        jobs = []

        def progress():
            for client in running:
                assert not client.done(), client.result()
            run = ask("GET", "runs/2")
            assert run["state"] in ("queued", "running"), run["error"]
            return len(traffic.labels), len(traffic.replies), len(run["history"])

        def wait_for_progress():
            before = progress()
            wait_for(lambda: all(now > then for now, then in zip(progress(), before, strict=True)))

        try:
            wait_for(lambda: ask("GET", "runs/2")["stage"] == "grpo")
            for name in ("web", "worker", "redis", "postgresql", "inference"):
                wait_for_progress()
                ask("POST", "traces", tiny_agent.trace(100 + len(jobs), split="held-out"))
                survey = ask("POST", "environment/surveys", {"simulate": True})["id"]
                for route, body in (("environment/episodes", {}), ("prompt-trials", PROMPT)):
                    jobs.append(f"{route}/{ask('POST', route, body)['id']}")
                stack.parts[name].kill()
                served = len(traffic.replies)
                time.sleep(3)
                if name != "inference":
                    wait_for(lambda served=served: len(traffic.replies) > served + 1)
                stack.parts[name].start()
            wait_for_progress()
        finally:
            traffic.stop.set()
            stack.hurry.set()
    for client in running:
        client.result()

    wait_for(lambda: ask("GET", "runs/2")["state"] not in ("queued", "running"), 300)
    run = ask("GET", "runs/2")
    assert (run["state"], run["error"]) == ("done", "")
    assert {entry["step"] for entry in run["history"] if entry["stage"] == "grpo"} >= {
        *range(1, 101)
    }

    with psycopg.connect(stack.parts["postgresql"].url, autocommit=True) as database:
        unjudged = """SELECT 1 FROM traces_trace t WHERE external_id LIKE 'sent-%' AND NOT EXISTS
            (SELECT 1 FROM evals_evaluation WHERE trace_id = t.id)"""
        wait_for(lambda: not database.execute(unjudged).fetchall())

    def unfinished_jobs():
        lines = httpx.get(f"{stack.urls[0]}/metrics").text.splitlines()
        counts = [float(line.split()[1]) for line in lines if line.startswith("tracewheel_jobs{")]
        assert counts
        return sum(counts)

    jobs.append(f"environment/surveys/{survey}")
    wait_for(lambda: all(ask("GET", job)["state"] in ("done", "failed") for job in jobs))
    # Someone is waiting for these, so they fail with the cause while the model server is away.
    errors = [error for job in jobs if (error := ask("GET", job)["error"])]
    assert len(errors) < len(jobs)
    assert all("model server" in error for error in errors), errors
    wait_for(lambda: unfinished_jobs() == len(errors))
    stored = [*map(json.loads, stack.app.get("/api/v1/export").text.splitlines())]
    names = Counter(record["id"] for record in stored)
    assert {names[trace_id] for trace_id in traffic.traces + traffic.replies} == {1}
    for sent in (record for record in stored if record["id"] in traffic.labels):
        assert sorted(label["source"] for label in sent["labels"]) == ["judge", "user"]
    assert "FAIL" not in (report := installation.run("doctor").stdout), report


def test_long_jobs_and_an_own_loop_outlive_their_worker_and_the_database(stack):
    ask = Traffic(stack.app, stack.urls).insist
    may_answer = threading.Event()
    held = set()

    def answer(data):
        """The three jobs wait here, so that each is killed in the middle."""
        if "reply" not in data:
            held.add("optimisations" if "messages" in data else "writings")
        elif "held-out" in str(data):
            held.add("leaderboards")
        else:
            return verdict(data)
        may_answer.wait(120)
        written = {"tasks": [{"question": "How is a pear tart baked?", "answer": "fruit"}]}
        return "```\nplease\n```" if "messages" in data else written | verdict(data)

    def sampled_group():
        asked = {"model": "policy", "messages": tiny.messages("just now dog here")}
        replies = [ask("POST", "runs/1/v1/chat/completions", asked) for _ in range(2)]
        return {
            "episodes": [
                {"completions": [reply["id"]], "reward": n} for n, reply in enumerate(replies)
            ]
        }

    stack.judge.answer = answer
    label = {"verdict": "bad", "source": "reviewer"}
    splits = ["train"] * 12 + ["validation"] * 12 + ["held-out"] * 24
    seeds = [
        trace(f"{text} {split}", "?", split=split, labels=[label])
        for (text, _), split in zip(QUESTIONS, splits, strict=False)
    ]
    ask("POST", "traces", seeds)
    ask("POST", "rubrics", {"terms": TERMS})
    ask("POST", "runs", {"own_loop": True, "config": {"steps": 3, "max_new_tokens": 3}})
    ask("POST", "runs/1/groups", {"groups": [sampled_group()]})
    bodies = {
        "optimisations": {"budget": 120},
        "writings": {"count": 1},
        "leaderboards": {"candidates": ["base"], "samples": 0},
    }
    jobs = [f"{route}/{ask('POST', route, body)['id']}" for route, body in bodies.items()]

    for step, name in ((2, "worker"), (3, "postgresql")):
        groups = {"groups": [sampled_group()]}
        wait_for(lambda: held == bodies.keys())
        stack.parts[name].kill()
        held.clear()
        if name == "postgresql":
            may_answer.set()
            time.sleep(3)
        stack.parts[name].start()
        assert ask("POST", "runs/1/groups", groups)["step"] == step

    wait_for(
        lambda: all(ask("GET", route)["state"] in ("done", "failed") for route in (*jobs, "runs/1"))
    )
    optimisation, writing, board, run = ended = [ask("GET", route) for route in (*jobs, "runs/1")]
    assert [(job["state"], job["error"]) for job in ended] == [("done", "")] * 4
    assert optimisation["findings"]["prompts_tried"] > 0
    assert optimisation["spent"] <= 120
    assert (writing["findings"]["written"], board["rows"][0]["accuracy"]["tasks"]) == (1, 24)
    assert (run["summary"]["steps"], run["candidate"]) == (3, "run-1")
