import json
import socket
from pathlib import Path

import httpx
import psutil
import pytest

from tests import tiny
from tests.support import wait_for
from tests.webapp.helpers import trace


def descendants(installation, word=None):
    children = psutil.Process(installation.process.pid).children(recursive=True)
    return [child for child in children if word is None or word in child.cmdline()]


@pytest.mark.slow
def test_up_survives_a_killed_trainer_and_server_and_stops_on_sigterm(installation):
    installation.environment["TRACEWHEEL_PRECISION"] = "float32"
    installation.up()
    assert httpx.get(f"{installation.url}/healthz").status_code == 200
    assert "already running" in installation.run("up", "--port", "0").stderr
    # Two projects, since a run draws less of what the one before it had solved.
    app = installation.project("shop")
    twin = installation.project("twin")
    label = {"verdict": "good", "source": "reviewer"}
    config = {"steps": 50, "tasks_per_step": 4, "warm_start_epochs": 1, "validation_tasks": 0}

    def start(api):
        api.post(
            "/api/v1/traces",
            json=[trace(*question, labels=[label]) for question in tiny.questions(100)],
        )
        api.post("/api/v1/rubrics", json=tiny.EXACT.model_dump())
        api.post("/api/v1/runs", json={"config": config, "gate": False})

    def run(api):
        return api.get("/api/v1/runs/1").json()

    def weights(api, name):
        wait_for(lambda: run(api)["state"] not in ("queued", "running"))
        found = {
            item["name"]: item["adapter"] for item in api.get("/api/v1/candidates").json()["items"]
        }
        return Path(found[name]["path"], "adapter_model.safetensors").read_bytes()

    start(app)
    wait_for(lambda: run(app)["stage"] == "grpo" and run(app)["step"] > 12, longest_pause=0.05)
    [trainer], [server] = (
        descendants(installation, w) for w in ("webapp.training", "learning.server")
    )
    trainer.kill()
    server.kill()
    assert run(app)["state"] != "done"
    start(twin)
    assert weights(app, "run-1") == weights(twin, "run-1") != weights(app, "run-1-warm-start")

    request = {"model": "shop", "messages": tiny.messages("now just dog here"), "max_tokens": 1}
    pinned = {"X-Tracewheel-Candidate": "run-1"}
    wait_for(lambda: app.post("/v1/chat/completions", json=request, headers=pinned).is_success)

    children = descendants(installation)
    installation.stop()
    assert installation.process.returncode == 0
    assert psutil.wait_procs(children, timeout=30)[1] == []


def test_a_taken_port_gives_one_sentence(installation):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = installation.run("up", "--port", port)
    expected = f"Cannot use port {port} (address already in use): choose another with --port.\n"
    assert (result.returncode, result.stderr) == (1, expected)


def test_a_failed_model_download_gives_one_sentence(installation):
    absent = {"TRACEWHEEL_BASE_MODEL": "nobody/absent", "HF_HUB_OFFLINE": "1"}
    result = installation.run("up", "--port", "0", **absent)
    [line] = result.stderr.splitlines()
    assert line.startswith("Could not download or read the model nobody/absent")
    assert result.returncode == 1


def test_an_export_imports_back_whole(installation, tmp_path):
    label = {"verdict": "bad", "correction": "Tomorrow.", "source": "reviewer"}
    (tmp_path / "in.jsonl").write_text(json.dumps(trace(labels=[label])) + "\n{broken\n")
    for name in ("first", "second"):
        installation.run("project", "create", name)
    result = installation.run("import", "in.jsonl", "--project", "first")
    assert (result.returncode, result.stdout) == (
        1,
        "1 stored, 0 known, 1 refused; 1 label added\n",
    )
    assert result.stderr.startswith("Record 2 was refused. It is not valid JSON")

    exported = installation.run("export", "--project", "first").stdout
    assert json.loads(exported)["labels"][0]["correction"] == "Tomorrow."
    (tmp_path / "out.jsonl").write_text(exported)
    assert installation.run("import", "out.jsonl", "--project", "second").returncode == 0
    assert installation.run("export", "--project", "second").stdout == exported


@pytest.mark.slow
def test_the_agent_demo_goes_through_the_whole_product(installation, tmp_path):
    """The tiny model knows none of the mailbox's words, so this shows the way and no gain."""
    installation.environment["TRACEWHEEL_ALLOWED_NETWORKS"] = ""
    done = installation.run("demo", "--agent", "--exit", "--port", "0", "--report", tmp_path / "it")
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "it").read_text())
    assert (report["episodes"], report["dropped"], report["promoted"]) == (1280, 0, False)
    assert report["releases"][0]["offline"]["episodes"]["played"] >= 20
    assert [*report["accuracy"]] == ["base", "warm_start", "grpo", "final"]
    assert "Made up" in done.stdout
