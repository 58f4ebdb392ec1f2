"""One contract, which vLLM and the built-in server must both keep."""

import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from transformers import AutoTokenizer

from learning.models.chat import ChatRenderer
from tests import tiny, tiny_agent
from tests.e2e.processes import ModelServer
from tests.support import SMALL_MODEL, shared, wait_for
from tests.webapp.helpers import trace


def chat_of(model):
    return ChatRenderer(AutoTokenizer.from_pretrained(model), frozenset())


@pytest.fixture(
    params=[
        pytest.param("built_in", marks=pytest.mark.slow),
        pytest.param("vllm", marks=pytest.mark.vllm),
    ]
)
def server(request, tmp_path, tiny_model):
    flags = []
    model = tiny_model
    command = [sys.executable, "-m", "learning.server", tiny_model]
    if request.param == "vllm":
        if not (folder := os.environ.get("TEST_VLLM_DIR")):
            pytest.skip("TEST_VLLM_DIR does not name a folder for vLLM's 3 GB environment")
        model = SMALL_MODEL
        command = ["env", "VLLM_ENABLE_V1_MULTIPROCESSING=0", shared("tools/vllm-cpu"), folder]
        (template := tmp_path / "tools.jinja").write_text(chat_of(model).tool_template)
        flags = ["--chat-template", template, "--enable-auto-tool-choice"]
        flags += ["--tool-call-parser", "hermes"]
    with ModelServer(model, command, tmp_path / "server.log", flags).running() as started:
        yield started


@contextmanager
def steady_traffic(app):
    """Users who want the answer "apple", half of them streaming. No request may fail."""
    key = app.headers["Authorization"].removeprefix("Bearer ")
    client = openai.OpenAI(base_url=f"{app.base_url}/v1", api_key=key, max_retries=0)
    users = itertools.count()
    replies = []
    stop = threading.Event()

    def use(stream):
        while not stop.wait(0.1):
            asked = {
                "model": "shop",
                "messages": tiny.messages("just now dog here"),
                "max_tokens": 2,
            }
            reply = client.chat.completions.create(
                **asked, temperature=0, stream=stream, user=f"u{next(users)}"
            )
            chunks = list(reply) if stream else [reply]
            parts = (
                chunk.choices[0].delta if stream else chunk.choices[0].message for chunk in chunks
            )
            replies.append(said := "".join(part.content or "" for part in parts))
            feedback = {"trace_id": chunks[0].id, "verdict": "good" if said == "apple" else "bad"}
            assert app.post("/api/v1/feedback", json=feedback).json()["trace_known"]

    def next_replies(count):
        """Of requests that begin from now."""
        start = len(replies) + len(clients)
        wait_for(lambda: len(replies) >= start + count or any(client.done() for client in clients))
        return set(replies[start:])

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(use, stream) for stream in (False, True)]
        try:
            yield next_replies
        finally:
            stop.set()
            for finished in clients:
                finished.result()


def test_an_adapter_is_trained_tested_promoted_and_rolled_back(server, installation):
    installation.up("--no-inference")
    app = installation.project("shop", "--base-model", server.model, "--upstream", server.url)
    label = {"verdict": "bad", "correction": "apple", "source": "reviewer", "at_random": True}
    traces = [
        trace(text, "?", labels=[label], split="train" if n < 12 else "held-out")
        for n, (text, _) in enumerate(tiny.questions(32))
    ]
    app.post("/api/v1/traces", json=traces)
    app.post("/api/v1/rubrics", json=tiny.EXACT.model_dump())
    # On a CPU, vLLM is several times slower with an adapter than without.
    rule = {"auto_promote": True, "max_latency_ratio": None, "holdback_percent": 0}
    app.put("/api/v1/preferences", json={"release_rule": rule}).raise_for_status()

    def finished_run(number, **config):
        app.post("/api/v1/runs", json={"config": config, "gate": False}).raise_for_status()
        route = f"/api/v1/runs/{number}"
        wait_for(lambda: app.get(route).json()["state"] not in ("queued", "running"), 300)
        assert ((run := app.get(route).json())["state"], run["error"]) == ("done", "")
        return run

    def release():
        return app.get("/api/v1/releases/1").json()

    # The real model needs few steps, and takes them slowly while vLLM starts beside it.
    is_real = server.model == SMALL_MODEL
    finished_run(1, steps=0, **{"warm_start_epochs": 10} if is_real else {"warm_start_rate": 3e-3})
    wait_for(server.models, 480)
    with steady_traffic(app) as next_replies:
        assert "apple" not in next_replies(2)
        app.post("/api/v1/releases", json={"challenger": "run-1"})
        wait_for(lambda: release()["status"] not in ("offline", "live", "passed"), 400)
        assert release()["status"] == "promoted", release()["reason"]
        assert next_replies(4) == {"apple"}
    [placed] = app.get("/api/v1/deployments").json()["items"][0]["replicas"][0]["adapters"]
    print("The probe:", placed["finding"])

    messages = tiny_agent.conversation(0)[:-1]
    tools = tiny_agent.TOOLS
    with openai.OpenAI(base_url=server.url, api_key="none") as client:
        reply = client.chat.completions.create(
            model=server.model,
            messages=messages,
            tools=tools,
            max_tokens=1,
            extra_body={"return_token_ids": True},
        )
    trained_on = chat_of(server.model).prompt(messages, tools)
    assert reply.usage.prompt_tokens == len(trained_on)
    if server.model == SMALL_MODEL:
        assert tuple(reply.prompt_token_ids) == trained_on

    assert f"It serves {server.model}, and takes adapters." in installation.run("doctor").stdout

    server.kill()
    server.start()
    wait_for(lambda: placed["name"] in server.models(), 480)
    with steady_traffic(app) as next_replies:
        assert next_replies(2) == {"apple"}
        app.post("/api/v1/releases/1/rollback").raise_for_status()
        assert "apple" not in next_replies(4)
    assert app.get("/api/v1/traces", params={"tag": "failed"}).json()["items"] == []
    [errors] = [
        guardrail for guardrail in release()["live"]["guardrails"] if guardrail["kind"] == "errors"
    ]
    assert (errors["champion"], errors["challenger"]) == (0, 0)

    short = {"steps": 2, "tasks_per_step": 2, "group_size": 3, "max_new_tokens": 4}
    short |= {"warm_start_epochs": 1, "warm_start_batch": 4, "validation_tasks": 0}
    history = finished_run(2, rollouts="server", **short)["history"]
    gaps = [entry["figures"]["mismatch"] for entry in history if "mismatch" in entry["figures"]]
    print("The mismatch of each step:", gaps)
    assert len(gaps) == 2
    assert "policy-" not in str(server.models())
