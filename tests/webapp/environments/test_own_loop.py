import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
import torch
from django.db import connection

from learning.datasets.task_ids import prompt_id
from learning.models.policy import load_policy
from learning.server.engine import Engine
from tests import tiny, tiny_agent
from tests.replicas import replica
from tests.support import serving, wait_for
from tests.tiny_agent import KIND_OF, TOOLS
from tests.webapp.helpers import candidate, store
from tests.webapp.training.running import sweep
from webapp.asgi import create_app
from webapp.deployments.actions import set_champion
from webapp.deployments.models import Replica
from webapp.releases.stages import gate_finished_runs
from webapp.training.models import Run
from webapp.training.trainer import run_training

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_loop.py"


@pytest.fixture
def app(transactional_db, started, guessing_agent):
    set_champion(candidate=candidate(started[0], "guess", guessing_agent), actor="test")
    key = {"Authorization": f"Bearer {started[1]}"}
    with (
        serving(create_app()) as url,
        httpx.Client(base_url=f"{url}/api/v1", headers=key, timeout=60) as client,
    ):
        client.post("/rubrics", json=tiny.EXACT.model_dump())
        client.origin = url
        yield client


@contextmanager
def trainer():
    def train():
        try:
            run_training(wait_for(lambda: (run := Run.objects.first()) and Run.claim(run.pk)))
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(train)
        try:
            wait_for(lambda: working.done() or Run.objects.filter(stage="grpo").exists())
            yield working
        except BaseException:
            Run.objects.update(closed=True)
            raise


def ask(app, messages, **more):
    body = {"model": "policy", "messages": messages, "tools": TOOLS, "max_tokens": 9}
    return app.post("/runs/1/v1/chat/completions", json=body | more)


def group(app, number, scored=True):
    def play(_):
        messages = tiny_agent.conversation(number)[:2]
        first = ask(app, messages).json()
        result = {"role": "tool", "tool_call_id": "c", "content": tiny_agent.content(number)}
        last = ask(app, [*messages, first["choices"][0]["message"], result]).json()
        reward = float(last["choices"][0]["message"]["content"] == right)
        return {"completions": [first["id"], last["id"]], "reward": reward if scored else None}

    right = KIND_OF[tiny_agent.content(number)]
    with ThreadPoolExecutor(6) as pool:
        return {"episodes": list(pool.map(play, range(6))), "reference": right}


def send(app, *groups):
    return app.post("/runs/1/groups", json={"groups": groups})


def test_an_own_loops_episodes_train_unless_stale_and_the_adapter_meets_the_gate(app, project):
    store(project, tiny_agent.trace(9, split="held-out"))
    app.post("/runs", json={"own_loop": True, "config": {"steps": 9}}).raise_for_status()
    assert ask(app, tiny.messages("now")).status_code == 503
    with trainer() as working:
        assert "leave out temperature" in ask(app, tiny.messages("now"), temperature=0).text
        assert "context" in ask(app, tiny.messages("now " * 600)).json()["error"]
        first = group(app, 0)
        late = group(app, 1, scored=False)
        stale = group(app, 2)
        assert send(app, first, group(app, 9)).json()["step"] == 1
        assert send(app, late).json() == send(app, late).json() == {"step": 2, "steps": 9}
        for groups, status, said in (
            ([stale], 409, "is stale"),
            ([first], 409, "already sent"),
            ([{"episodes": [{"completions": ["made-up"]}] * 2}], 400, "no completion made-up"),
        ):
            assert ((reply := send(app, *groups)).status_code, said in reply.text) == (status, True)
        assert ask(app, tiny.messages("now")).json()["policy_version"] == 2
        # Another trainer takes over, as it does after a kill.
        Run.objects.update(state="queued")
        with ThreadPoolExecutor(1) as pool:
            waiting = pool.submit(ask, app, tiny.messages("now"))
            assert "another trainer" in str(working.exception(60))
            with trainer() as working:
                assert waiting.result().json()["policy_version"] == 2
                assert send(app, group(app, 3)).json()["step"] == 3
                app.post("/runs/1/finish").raise_for_status()
                working.result(60)

    run = app.get("/runs/1").json()
    assert (run["state"], run["summary"]["steps"]) == ("done", 3)
    assert any("1 group is left out" in notice for notice in run["notices"])
    steps = [row["figures"] for row in run["history"] if row["step"]]
    assert steps[0]["reward"] == pytest.approx(
        sum(episode["reward"] for episode in first["episodes"]) / 6
    )
    assert ([*steps[0]["terms"]], [*steps[1]["terms"]], steps[1]["turns"]) == ([], ["right"], 2)
    adapter = project.candidates.get(name="run-1").adapter
    assert prompt_id(tiny_agent.conversation(3)[:2]) in adapter.task_ids
    weights = [
        (ancestor.path / "adapter_model.safetensors").read_bytes() for ancestor in adapter.lineage()
    ]
    assert weights[0] != weights[1]
    gate_finished_runs()
    assert project.releases.get().challenger.name == "run-1"
    assert ask(app, tiny.messages("now")).status_code == 409
    sweep()
    assert not project.runs.get().completions.exists()


def test_an_own_loop_obeys_the_context_length_of_the_server_that_samples(app, agent_model):
    def ask_for_text(words):
        body = {"model": "policy", "messages": tiny.messages("now " * words), "max_tokens": 50}
        return app.post("/runs/1/v1/chat/completions", json=body)

    engine = Engine(load_policy(agent_model, torch.float32))
    context_length = 100
    with replica(engine, slots=3, context_length=context_length) as server:
        Replica.objects.update(url=server.url, trusted=True)
        request = {"own_loop": True, "config": {"rollouts": "server"}}
        app.post("/runs", json=request).raise_for_status()
        with trainer() as working:
            # The model's own context of 512 tokens would hold both of these.
            too_long = ask_for_text(150)
            nearly_full = ask_for_text(80)
            app.post("/runs/1/finish").raise_for_status()
            assert "before any group" in str(working.exception(60))

    assert too_long.status_code == 400
    assert "fill the model's context" in too_long.json()["error"]
    tokens_left = context_length - nearly_full.json()["usage"]["prompt_tokens"]
    assert 0 < tokens_left < 50
    assert server.completions[-1]["max_tokens"] == tokens_left


def test_the_example_is_short_and_runs(app, started):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    command = [sys.executable, EXAMPLE, app.origin, started[1], "1"]
    with subprocess.Popen(command) as example, trainer() as working:
        assert example.wait(120) == 0
        working.result(60)
    assert app.get("/runs/1").json()["candidate"] == "run-1"
