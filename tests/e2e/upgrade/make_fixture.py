"""Makes the installation that `test_upgrade.py` opens, with the code of an earlier release.

    git worktree add ../earlier 4c78c2e
    PYTHONPATH=../earlier python tests/e2e/upgrade/make_fixture.py tests/e2e/upgrade/4c78c2e.tar.xz

All that this file imports from `tests` is the earlier release's. The archive holds the data folder,
its backup, the base model, and what the API answered.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import django
from safetensors.torch import load_file, save_file

from tests import tiny, tiny_agent
from tests.support import wait_for

# A relative name keeps every path of this machine out of the database and the adapters.
MODEL = "tiny-model"
ROUTES = ["traces?limit=1000", "rubrics", "candidates", "runs", "releases", "preferences", "pins"]
KIND = {"type": "object", "properties": {"kind": {"type": "string"}, "id": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "kind", "schema": KIND}}
SYMPTOMS = ["audit", "validation", "length", "repetition", "jump", "tools"]


def save_model(folder):
    tiny_agent.save_model(folder)
    # Coarse weights compress far better.
    weights = load_file(file := folder / "model.safetensors")
    coarse = {name: (weight * 64).round() / 64 for name, weight in weights.items()}
    save_file(coarse, file, {"format": "pt"})


def send(app, route, body, method="POST"):
    return app.request(method, f"/api/v1/{route}", json=body).raise_for_status().json()


def send_traces(app):
    reviewed = {"source": "reviewer", "at_random": True}
    traces = [
        {
            "id": f"text-{number}",
            "messages": tiny.messages(text, "?"),
            "labels": [reviewed | {"verdict": "bad", "correction": kind}],
            "split": "train" if number < 40 else "held-out",
        }
        for number, (text, kind) in enumerate(tiny.questions(60))
    ]
    good = [reviewed | {"verdict": "good"}]
    traces += [tiny_agent.trace(number, labels=good, split="train") for number in range(6)]
    extraction = {"messages": tiny.messages("maybe pear", '{"kind": "fruit"}'), "split": "held-out"}
    traces.append(extraction | {"id": "extraction", "response_format": FORMAT})
    send(app, "traces", traces)
    send(app, "environment", {"max_turns": 3}, "PUT")
    send(app, "environment/tools", {"name": "look", "read_only": True}, "PUT")


def train(app, **config):
    number = send(app, "runs", {"config": config | {"rank": 2}, "gate": False})["number"]
    route = f"/api/v1/runs/{number}"
    wait_for(lambda: app.get(route).json()["state"] not in ("queued", "running"), 600)
    return app.get(route).json()


def start_live_test(app):
    rule = {"auto_promote": True, "max_latency_ratio": None, "max_length_ratio": None}
    send(app, "preferences", {"release_rule": rule}, "PUT")
    send(app, "releases", {"challenger": "run-1"})
    wait_for(lambda: app.get("/api/v1/releases/1").json()["status"] == "live")
    for number, (text, kind) in enumerate(tiny.questions(8, start=100)):
        request = {"model": "shop", "messages": tiny.messages(text), "user": f"early-{number}"}
        request |= {"temperature": 0, "max_tokens": 3, "stop": ["maybe"]}
        request |= {"chat_template_kwargs": {"enable_thinking": False}}
        request |= {"tools": tiny_agent.TOOLS} if number == 0 else {}
        reply = app.post("/v1/chat/completions", json=request).raise_for_status().json()
        right = reply["choices"][0]["message"]["content"] == kind
        send(app, "feedback", {"trace_id": reply["id"], "verdict": "good" if right else "bad"})
    assert send(app, "releases/1/check", {})["status"] == "live"


def use(app):
    """Leave the project with two adapters, a live release, and a run that the hack watch paused."""
    send_traces(app)
    send(app, "rubrics", tiny.EXACT.model_dump())
    run = train(app, steps=2, tasks_per_step=4, warm_start_epochs=30, warm_start_rate=1e-2)
    assert run["state"] == "done", run
    start_live_test(app)
    send(app, "pins", {"trace_id": "box-0"})

    naive = {"kind": "check", "name": "Polite", "check": "matches", "pattern": "please"}
    send(app, "rubrics", {"terms": [naive]})
    short = {"steps": 16, "tasks_per_step": 6, "group_size": 32, "max_new_tokens": 3}
    run = train(app, **short, warm_start_epochs=0, rate=2e-2, validate_every=2, unwatched=SYMPTOMS)
    assert run["paused_for"] == "hack", run
    send(app, "rubrics", tiny.EXACT.model_dump())


def answers_of(app):
    answers = {route: app.get(f"/api/v1/{route}").raise_for_status().json() for route in ROUTES}
    for candidate in answers["candidates"]["items"]:
        if candidate["adapter"]:
            del candidate["adapter"]["path"]
    return answers


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(folder, archive):
    # The tests' helpers import Django's models.
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    from tests.e2e.conftest import Installation

    save_model(folder / MODEL)
    environment = {name: os.environ[name] for name in ("PATH", "HOME")}
    environment["PYTHONPATH"] = str(Path(tiny.__file__).resolve().parents[1])
    environment |= {"TRACEWHEEL_HOME": str(folder / "home"), "TRACEWHEEL_BASE_MODEL": MODEL}
    installation = Installation(folder, environment | {"OMP_NUM_THREADS": "1"})
    installation.up()
    try:
        # From where the model's folder is in sight, a project would store its absolute path.
        installation.folder = folder / "home"
        app = installation.project("shop")
        installation.folder = folder
        use(app)
        recorded = {"headers": {"Authorization": app.headers["Authorization"]}}
        (folder / "api.json").write_text(json.dumps(recorded | {"answers": answers_of(app)}))
        installation.run("backup", "backup.zip").check_returncode()
    finally:
        installation.stop()
    # The gateway's copy of its routes has this folder's path and a port, and is written anew.
    (folder / "home" / "routing.json").unlink()
    with tarfile.open(archive, "w:xz") as packed:
        for name in ("home", "backup.zip", MODEL, "api.json"):
            packed.add(folder / name, name, filter=without_owner)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1])
