"""What release 4c78c2e left behind opens whole. `upgrade/make_fixture.py` made it."""

import json
import shutil
import tarfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests import tiny
from tests.e2e.processes import postgresql
from tests.support import wait_for

ARCHIVE = Path(__file__).with_name("upgrade") / "4c78c2e.tar.xz"
TRACES = "traces?limit=1000"
GATEWAY_SETTINGS = {
    "temperature": 0,
    "max_tokens": 3,
    "stop": ["maybe"],
    "chat_template_kwargs": {"enable_thinking": False},
}
KIND = {"type": "object", "properties": {"kind": {"type": "string"}, "id": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "kind", "schema": KIND}}


@pytest.fixture
def recorded(installation):
    """Unpack the archive where the installation runs, and return what the earlier API answered."""
    home = installation.folder / "home"
    shutil.rmtree(home, ignore_errors=True)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(installation.folder, filter="data")
    installation.environment["TRACEWHEEL_BASE_MODEL"] = "tiny-model"
    recorded = json.loads((installation.folder / "api.json").read_text())
    # The scheduler adds a later look at these as time passes.
    del recorded["answers"]["releases"]["items"][0]["live"]["guardrails"]
    return recorded


def restore(installation):
    shutil.rmtree(installation.folder / "home")
    restored = installation.run("restore", "backup.zip")
    assert "1 project, 75 traces, 74 labels, 2 adapters" in restored.stdout, restored.stderr


@pytest.fixture(params=["data_folder", "backup_on_postgresql"])
def app(request, installation, recorded):
    """Start this release on what the earlier one left, and return a client with its old key."""
    installation.environment["DATABASE_URL"] = ""
    with ExitStack() as stack:
        if request.param == "backup_on_postgresql":
            installation.environment["DATABASE_URL"] = stack.enter_context(postgresql()).url
            restore(installation)
        stack.callback(installation.stop)
        installation.up()
        headers = recorded["headers"] | {"Connection": "close"}
        yield stack.enter_context(
            httpx.Client(base_url=installation.url, headers=headers, timeout=300)
        )


def get(app, route):
    return app.get(f"/api/v1/{route}").raise_for_status().json()


def post(app, route, body=None):
    return app.post(f"/api/v1/{route}", json=body).raise_for_status().json()


def without_additions(now, then):
    """Return `now` without the fields that `then` lacks, since a later release may add some."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {name: without_additions(now[name], then[name]) for name in now if name in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [without_additions(*pair) for pair in zip(now, then, strict=True)]
    return now


def assert_all_is_there(app, answers):
    for route, then in answers.items():
        assert without_additions(get(app, route), then) == then, route


def assert_requests_are_recovered(traces, answers):
    calls = [call for trace in traces for call in trace["calls"]]
    assert [call["request_settings"] for call in calls] == [GATEWAY_SETTINGS] * 8
    # As text, these differ if the order of any keys does.
    [settings] = [trace["request_settings"] for trace in traces if trace["id"] == "extraction"]
    assert json.dumps(settings) == json.dumps({"response_format": FORMAT})
    sent_tools = [trace["tools"] for trace in answers[TRACES]["items"]]
    assert json.dumps([trace["tools"] for trace in traces]) == json.dumps(sent_tools)


def ask(app, text, user="", headers=None):
    request = {"model": "shop", "messages": tiny.messages(text), "user": user} | GATEWAY_SETTINGS
    reply = app.post("/v1/chat/completions", json=request, headers=headers)
    reply = reply.raise_for_status().json()
    return reply["id"], reply["choices"][0]["message"]["content"]


def assert_the_adapter_serves(app):
    for text, kind in tiny.questions(4):
        assert ask(app, text, headers={"X-Tracewheel-Candidate": "run-1"})[1] == kind
        assert ask(app, text, headers={"X-Tracewheel-Candidate": "base"})[1] != kind


def assert_the_live_test_goes_on(app):
    for number, (text, kind) in enumerate(tiny.questions(100, start=200), 1):
        reply_id, answer = ask(app, text, user=f"late-{number}")
        verdict = "good" if answer == kind else "bad"
        post(app, "feedback", {"trace_id": reply_id, "verdict": verdict})
        release = post(app, "releases/1/check")
        if release["status"] != "live":
            break
        assert release["live"]["units"] == 8 + number
    wait_for(lambda: get(app, "releases/1")["status"] != "passed")
    assert get(app, "releases/1")["status"] == "promoted"


def finished_run(app, number):
    wait_for(lambda: get(app, f"runs/{number}")["state"] not in ("queued", "running"), 400)
    run = get(app, f"runs/{number}")
    assert (run["state"], run["error"], run["candidate"]) == ("done", "", f"run-{number}")
    return run


@pytest.mark.slow
def test_an_earlier_installation_opens_whole_and_goes_on(app, recorded):
    assert_all_is_there(app, recorded["answers"])
    assert_requests_are_recovered(get(app, TRACES)["items"], recorded["answers"])

    # The trainer starts while the gateway is checked.
    post(app, "runs/2/resume")
    assert_the_adapter_serves(app)
    assert_the_live_test_goes_on(app)
    assert finished_run(app, 2)["summary"]["steps"] == 16

    short = {"steps": 1, "tasks_per_step": 2, "group_size": 2, "warm_start_epochs": 0}
    post(app, "runs", {"config": short, "gate": False})
    assert finished_run(app, 3)["summary"]["episodes"] > 0


def test_an_earlier_backup_is_restored_with_its_requests(installation, recorded):
    restore(installation)
    exported = installation.run("export", "--project", "shop").stdout.splitlines()
    newest_first = [json.loads(line) for line in reversed(exported)]
    then = recorded["answers"][TRACES]["items"]
    assert without_additions(newest_first, then) == then
    assert_requests_are_recovered(newest_first, recorded["answers"])
