import json
import zipfile
from pathlib import Path

import pytest

from tests import tiny, tiny_agent
from tests.e2e.processes import postgresql
from tests.support import wait_for
from tests.webapp.helpers import trace

ROUTES = ["export", "traces?q=horse&limit=100", "rubrics", "runs/1", "releases", "preferences"]


@pytest.mark.slow
def test_a_running_embedded_installation_moves_to_postgresql(installation, tmp_path, inference_url):
    installation.environment["DATABASE_URL"] = ""
    installation.up()
    app = installation.project("shop")
    label = {"verdict": "bad", "source": "reviewer", "note": "Née \U0001f600"}
    traces = [
        trace(text, "?", labels=[label | {"correction": kind}]) for text, kind in tiny.questions(60)
    ]
    schema = tiny_agent.TOOLS[0]["function"]["parameters"]
    traces[0] |= {"id": "ordered", "tools": tiny_agent.TOOLS, "response_format": schema}
    app.post("/api/v1/traces", json=traces)
    app.post("/api/v1/rubrics", json=tiny.EXACT.model_dump())
    # A holdback's figures would move while they are compared.
    app.put("/api/v1/preferences", json={"release_rule": {"holdback_percent": 0}})
    app.post("/api/v1/runs", json={"config": {"steps": 0, "warm_start_rate": 3e-3}})
    wait_for(lambda: app.get("/api/v1/releases/1").json().get("status", "offline") != "offline")
    app.post("/api/v1/releases/1/override", json={"reason": "To serve it."}).raise_for_status()

    def seen():
        replies = [app.get(f"/api/v1/{route}").raise_for_status() for route in ROUTES]
        found = [json.loads(line) for reply in replies for line in reply.text.splitlines()]
        [adapter] = filter(
            None, (item["adapter"] for item in app.get("/api/v1/candidates").json()["items"])
        )
        raw = app.get("/api/v1/export?format=raw").content
        # As text, these differ if the order of any keys does.
        ordered = app.get("/api/v1/traces/ordered").json()
        found.append(json.dumps([ordered["tools"], ordered["request_settings"]]))
        return [*found, raw, Path(adapter["path"], "adapter_model.safetensors").read_bytes()]

    before = seen()
    assert (
        "1 project, 60 traces, 60 labels, 1 adapter" in installation.run("backup", "all.zip").stdout
    )
    assert "name a new file" in installation.run("backup", "all.zip").stderr
    assert "never overwrites" in installation.run("restore", "all.zip").stderr
    installation.stop()

    with postgresql() as server:
        installation.environment |= {
            "DATABASE_URL": server.url,
            "TRACEWHEEL_HOME": str(tmp_path / "new"),
            "TRACEWHEEL_UPSTREAM": inference_url,
        }
        (tmp_path / "cut.zip").write_bytes((tmp_path / "all.zip").read_bytes()[:-100])
        assert "not a whole Tracewheel backup" in installation.run("restore", "cut.zip").stderr
        wrong = installation.run("restore", "all.zip", TRACEWHEEL_SECRET_KEY="another")
        assert "another secret key" in wrong.stderr
        assert (restored := installation.run("restore", "all.zip")).returncode == 0, restored.stderr
        installation.up("--no-inference")
        app.base_url = installation.url
        for now, then in zip(seen(), before, strict=True):
            assert now == then
        asked = {"model": "shop", "messages": tiny.messages("just now dog here"), "max_tokens": 1}
        reply = wait_for(lambda: app.post("/v1/chat/completions", json=asked).json().get("id"))
        assert "run-1" in app.get(f"/api/v1/traces/{reply}").json()["calls"][0]["adapter"]
        assert "61 traces" in installation.run("backup", "again.zip").stdout
        installation.stop()
    assert zipfile.ZipFile(tmp_path / "again.zip").testzip() is None


def test_the_doctor_says_how_to_mend_each_fault(installation):
    installation.run("project", "create", "shop")
    result = installation.run("doctor", TRACEWHEEL_EMBEDDER="nobody/absent")
    assert result.returncode == 1
    for advice in (
        "tracewheel worker --queues training",
        "tracewheel scheduler",
        "hf download nobody",
    ):
        assert advice in result.stdout
    assert "ok    database" in result.stdout
