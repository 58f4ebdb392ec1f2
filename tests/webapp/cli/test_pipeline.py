"""The pipeline's commands, against the real API. Their pauses are when the workers get to work."""

import io
import json
from types import SimpleNamespace

import httpx
import pytest
from django.test import Client as DjangoClient

from tests import tiny
from tests.webapp.helpers import candidate, set_rule, store_corrected
from webapp.cli import commands
from webapp.cli.pipeline import client as client_module
from webapp.cli.pipeline.progress import Progress
from webapp.deployments.actions import set_champion
from webapp.operations.failed_jobs import retry_job
from webapp.releases.actions import open_release
from webapp.releases.models import OfflineJob
from webapp.releases.stages import fail_releases_of_failed_jobs, gate_finished_runs
from webapp.rubrics.models import current_rubric

SHORT = "terms:\n- {kind: check, name: short, check: max_words, limit: 3}\n"


@pytest.fixture
def server(api, monkeypatch):
    """`faults` answer the next requests in the API's place, and `events` fill the next pauses."""
    state = SimpleNamespace(faults=[], events=[], posts=0)

    def respond(transport, request):
        state.posts += request.method == "POST"
        fault = state.faults.pop(0) if state.faults else None
        if isinstance(fault, Exception):
            raise fault
        if fault is not None:
            return fault
        reply = DjangoClient().generic(
            request.method,
            request.url.path,
            request.read(),
            request.headers.get("content-type", ""),
            headers={"Authorization": request.headers["authorization"]},
        )
        return httpx.Response(reply.status_code, content=reply.content)

    real_send = httpx.HTTPTransport.handle_request

    def send(transport, request):
        return (respond if request.url.port == 1 else real_send)(transport, request)

    clock = SimpleNamespace(now=0)

    def sleep(seconds):
        clock.now += seconds
        assert clock.now < 1000, "The command would wait for ever."
        if state.events:
            state.events.pop(0)()

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", send)
    time = SimpleNamespace(sleep=sleep, monotonic=lambda: clock.now)
    monkeypatch.setattr(client_module, "time", time)
    monkeypatch.setenv("TRACEWHEEL_URL", "http://127.0.0.1:1/api/v1/")
    monkeypatch.setenv("TRACEWHEEL_API_KEY", f"{api.key}\n")
    return state


@pytest.fixture
def tracewheel(server, capsys, monkeypatch):
    monkeypatch.setattr(commands.bootstrap, "tune_garbage_collector", lambda: None)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            commands.main([*map(str, arguments)])
        printed = capsys.readouterr()
        code = exit_info.value.code
        if isinstance(code, str):
            return SimpleNamespace(status=1, out=printed.out, err=printed.err + code)
        return SimpleNamespace(status=code, out=printed.out, err=printed.err)

    return run


def test_applying_a_rubric_again_or_its_download_changes_nothing(
    project, api, tracewheel, tmp_path
):
    file = tmp_path / "rubric.yaml"
    file.write_text(SHORT)
    assert tracewheel("rubric", "apply", file).out == "Version 2 of the rubric is now in use.\n"
    entries = project.audit_log.count()
    assert "nothing changed" in tracewheel("rubric", "apply", file).out

    file.write_bytes(api.get("/rubrics/2/yaml").content)
    again = json.loads(tracewheel("rubric", "apply", file, "--json").out)
    assert (again["version"], again["changed"]) == (2, False)
    assert project.audit_log.count() == entries


def test_a_file_that_is_no_rubric_is_refused(project, tracewheel, tmp_path):
    file = tmp_path / "rubric.yaml"
    assert "No such file" in tracewheel("rubric", "apply", file).err
    file.write_text(SHORT.replace("limit", "limt"))
    result = tracewheel("rubric", "apply", file, "--json")
    assert (result.status, json.loads(result.out)) == (1, {"error": result.err})
    assert "limt" in result.err
    assert current_rubric(project).number == 1


@pytest.mark.parametrize(
    ("options", "fault", "cause"),
    [
        (["--url", " "], None, "Give the installation's address"),
        (["--url", "127.0.0.1:1"], None, "Write the installation's address like"),
        (["--url", "http://127.0.0.1:port"], None, "Write the installation's address like"),
        (["--key", "clé"], None, "printable ASCII"),
        (["--key", "wrong"], None, "Send a valid API key"),
        ([], httpx.ConnectError("Refused"), "Cannot reach http://127.0.0.1:1 (Refused)"),
        ([], httpx.Response(302, headers={"location": "/login"}), "redirects to /login"),
        ([], httpx.Response(200, text="<html>"), "not as Tracewheel's API does"),
        ([], httpx.Response(500, text="<html>"), "see its log"),
        ([], None, "This project has no run 7."),
    ],
)
def test_an_error_is_one_sentence(server, tracewheel, options, fault, cause):
    server.faults = [fault]
    result = tracewheel("run", "follow", 7, *options)
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 0)
    assert cause in result.err


def test_a_run_is_followed_through_a_restart_and_a_pause(project, server, tracewheel):
    store_corrected(project, 8)

    def update(**fields):
        return lambda: project.runs.update(**fields)

    faults = [httpx.ReadError("Reset"), httpx.Response(502), httpx.ConnectError("Refused")]
    server.events = [
        update(state="running", stage="grpo", step=1, steps=3),
        lambda: server.faults.extend(faults),
        *[lambda: None] * len(faults),
        update(state="queued", paused="service", error="The judge is away."),
        update(state="done", paused="", step=3, candidate=project.candidates.get()),
    ]
    result = tracewheel("run", "start", "--set", "steps=3", "--set", "rate=1e-4")

    assert (result.status, result.out) == (0, "Run 1 is done, and made the candidate base.\n")
    assert result.err.splitlines()[1:6] == [
        "Waiting for a worker",
        "GRPO: step 1 of 3",
        "Waiting for http://127.0.0.1:1, which is away (Reset).",
        "Paused. The judge is away.",
        "GRPO: step 3 of 3",
    ]
    assert project.runs.get().config["rate"] == 1e-4


@pytest.mark.parametrize(
    ("fields", "options", "status", "text"),
    [
        ({"state": "failed", "error": "No task."}, [], 3, "Run 1 failed. No task."),
        ({"state": "cancelled"}, [], 3, "Run 1 was cancelled."),
        ({"paused": "hack"}, [], 3, "paused until a person has looked"),
        ({}, ["--timeout", 5], 1, "Run 1 has not ended after 5 seconds, and goes on."),
    ],
)
def test_a_run_that_makes_no_adapter_fails_the_command(
    project, tracewheel, fields, options, status, text
):
    store_corrected(project, 8)
    assert tracewheel("run", "start", "--no-follow").out == "Run 1 is queued.\n"
    project.runs.update(step=0, **fields)
    result = tracewheel("run", "follow", 1, *options)
    assert result.status == status
    assert text in result.out + result.err


def test_patience_ends_and_a_post_with_no_answer_is_not_repeated(project, server, tracewheel):
    store_corrected(project, 8)
    server.faults = [httpx.ReadTimeout("")]
    assert "see whether it took effect" in tracewheel("run", "start").err
    assert server.posts == 1

    server.faults = [None] + [httpx.ConnectError("Refused")] * 9
    assert "has been away for 5 seconds" in tracewheel("run", "start", "--patience", 5).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "steps"], "as NAME=VALUE"),
        (["--set", "step=3"], "config.step: there is no such field"),
        (["--set", "rate=NaN"], "config.rate"),
        (["--from", "absent"], "There is no candidate named absent."),
    ],
)
def test_a_run_with_a_bad_option_does_not_start(project, tracewheel, options, cause):
    store_corrected(project, 8)
    assert cause in tracewheel("run", "start", *options).err
    assert not project.runs.exists()


def test_a_terminal_gets_a_bar(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    progress = Progress()
    for step in (4, 2, 10):
        progress.show("GRPO", step, 10)
    progress.close()
    assert [count in terminal.getvalue() for count in ("2/10", "10/10", "step 4")] == [
        True,
        True,
        False,
    ]


@pytest.fixture
def compare(project, api, adapters, server):
    """Set a champion and a challenger named new, and have a worker compare them when asked."""

    def prepare(champion, challenger, **rule):
        set_rule(project, **rule)
        api.post("/rubrics", tiny.EXACT.model_dump())
        store_corrected(project, 300)
        set_champion(candidate=candidate(project, "old", adapters[champion]), actor="test")
        server.events = [lambda: OfflineJob.perform(OfflineJob.objects.get().pk)]
        return candidate(project, "new", adapters[challenger])

    return prepare


@pytest.mark.parametrize(
    ("champion", "challenger", "options", "verdict", "status"),
    [
        ("lazy", "right", ["--require-gain"], "better", 0),
        ("right", "lazy", [], "failed", 3),
        ("right", "right", [], "passed", 0),
        ("right", "right", ["--require-gain"], "inconclusive", 4),
    ],
)
def test_an_evaluation_gives_its_verdict_and_reaches_no_user(
    project, compare, tracewheel, champion, challenger, options, verdict, status
):
    compare(champion, challenger, offline_gain=False, auto_promote=True)
    result = tracewheel("evaluate", "new", "--json", *options)
    assert (result.status, json.loads(result.out)["verdict"]) == (status, verdict)
    release = project.releases.get()
    assert release.status in ("stopped", "rejected")
    assert not release.experiments.exists()


def test_an_evaluation_joins_the_candidates_release_and_waits_for_the_live_test(
    project, compare, server, tracewheel
):
    open_release(challenger=compare("lazy", "right"), actor="test")
    assert tracewheel("evaluate", "new").out.startswith("new is better in release 1.")
    assert project.releases.get().status == "live"

    server.events = [lambda: project.releases.update(status="inconclusive", reason="Too few.")]
    result = tracewheel("evaluate", "new", "--live")
    assert (result.status, result.out) == (
        4,
        "new has not enough evidence in release 1. Too few.\n",
    )


def test_an_evaluation_with_no_verdict_is_an_error(project, api, adapters, server, tracewheel):
    assert tracewheel("evaluate", "new").err == "This project has no candidate named new."
    candidate(project, "new", adapters["right"])
    server.events = [lambda: api.post("/releases/1/stop")]
    result = tracewheel("evaluate", "new")
    assert result.status == 1
    assert "Release 1 gave no verdict. Stopped by key" in result.err


def test_an_evaluation_does_not_keep_a_run_from_the_gate(project, adapters, server, tracewheel):
    store_corrected(project, 8)
    tracewheel("run", "start", "--no-follow")
    project.runs.update(state="done", candidate=candidate(project, "new", adapters["right"]))
    server.events = [lambda: OfflineJob.perform(OfflineJob.objects.get().pk)]
    assert tracewheel("evaluate", "new").status == 4

    gate_finished_runs()
    assert [release.offline_only for release in project.releases.all()] == [False, True]


def test_an_evaluation_that_is_retried_stays_offline(project, adapters, server, tracewheel):
    candidate(project, "new", adapters["right"])
    server.events = [
        lambda: OfflineJob.objects.update(state="failed", error="The server is down."),
        fail_releases_of_failed_jobs,
    ]
    result = tracewheel("evaluate", "new")
    assert result.status == 1
    assert result.err.endswith("Release 1 gave no verdict. The server is down.")

    retry_job(job=OfflineJob.objects.get(), actor="test")
    assert project.releases.get(number=2).offline_only
