import json
from contextlib import suppress

import httpx
import pytest

from tests import tiny
from tests.e2e.processes import Process
from tests.support import wait_for
from tests.webapp.helpers import trace
from webapp.cli.supervisor import free_port

RUBRIC = "terms:\n- {kind: reference, name: right, match: exact}\n"


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/healthz").is_success


@pytest.mark.slow
def test_an_empty_installation_gets_a_promoted_adapter_by_the_api_and_commands(
    installation, adapters, tmp_path
):
    installation.up()
    made = json.loads(installation.run("installation-key", "create", "ci", "--json").stdout)
    with installation.client(made["api_key"]) as operator:
        key = operator.post("/api/v1/projects", json={"name": "shop"}).json()["api_key"]
        revocation = installation.run("installation-key", "revoke", made["id"])
        assert "first in shop came from it, and still works" in revocation.stdout
        assert operator.get("/api/v1/projects").status_code == 401
    assert "ci (revoked on" in installation.run("installation-key", "list").stdout

    # The pipeline's machine has only the address and the key.
    no_home = tmp_path / "no-home"
    variables = {
        "TRACEWHEEL_URL": installation.url,
        "TRACEWHEEL_API_KEY": key,
        "TRACEWHEEL_HOME": str(no_home),
        "DATABASE_URL": "none",
    }

    def pipeline(*arguments, status=0):
        result = installation.run(*arguments, "--json", **variables)
        assert result.returncode == status, result.stdout + result.stderr
        return json.loads(result.stdout)

    def in_background(name, *arguments):
        environment = installation.environment | variables
        return Process([installation.command, *arguments], tmp_path / name, env=environment)

    (tmp_path / "rubric.yaml").write_text(RUBRIC)
    assert pipeline("rubric", "apply", "rubric.yaml")["changed"]
    assert pipeline("adapter", "import", adapters["lazy"], "--name", "mine")["state"] == "done"
    assert pipeline("evaluate", "mine", status=4)["verdict"] == "inconclusive"

    with installation.client(key) as app:
        label = {"verdict": "bad", "source": "reviewer", "at_random": True}
        traces = [
            trace(
                text,
                "?",
                labels=[label | {"correction": kind}],
                split="train" if n < 64 else "held-out",
            )
            for n, (text, kind) in enumerate(tiny.questions(96))
        ]
        app.post("/api/v1/traces", json=traces).raise_for_status()
        rule = {"max_latency_ratio": None, "window_minutes": 0, "ramp_percent": [100]}
        app.patch("/api/v1/preferences", json={"release_rule": rule}).raise_for_status()

        settings = ["steps=2", "tasks_per_step=4", "warm_start_epochs=10", "warm_start_rate=3e-3"]
        options = ["--from", "mine", "--no-gate", *(f"--set={setting}" for setting in settings)]
        # The run is followed through a second web process, which is killed and started again.
        port = free_port()
        second_url = f"http://127.0.0.1:{port}"
        following = in_background("run.log", "run", "start", "--url", second_url, *options)
        with installation.service("web", "--port", port).running() as web:
            wait_for(lambda: answers(second_url))
            with following.running():
                wait_for(lambda: "Started run 1" in following.log.read_text())
                web.kill()
                wait_for(lambda: "which is away" in following.log.read_text())
                web.start()
                assert following.wait() == 0, following.log.read_text()
        assert "Run 1 is done, and made the candidate run-1." in following.log.read_text()
        assert pipeline("evaluate", "run-1", "--require-gain")["verdict"] == "better"

        def status():
            return app.get("/api/v1/releases/3").json().get("status")

        with in_background("live.log", "evaluate", "run-1", "--live").running() as evaluating:
            wait_for(lambda: status() == "live")
            for number, (text, kind) in enumerate(tiny.questions(600, start=96)):
                request = {"model": "shop", "messages": tiny.messages(text), "max_tokens": 2}
                reply = app.post("/v1/chat/completions", json=request | {"user": text}).json()
                is_right = reply["choices"][0]["message"]["content"].strip() == kind
                thumb = {"trace_id": reply["id"], "verdict": "good" if is_right else "bad"}
                app.post("/api/v1/feedback", json=thumb).raise_for_status()
                if number % 20 == 0:
                    app.post("/api/v1/releases/3/check")
                    if status() != "live":
                        break
            assert status() == "passed"
            assert evaluating.wait() == 0, evaluating.log.read_text()

        app.post("/api/v1/releases/3/promote").raise_for_status()
        candidates = app.get("/api/v1/candidates").json()["items"]
    [champion] = [candidate for candidate in candidates if candidate["champion"]]
    assert champion["name"] == "run-1"
    assert champion["adapter"]["parent"].startswith("shop-mine-")
    assert not no_home.exists()
