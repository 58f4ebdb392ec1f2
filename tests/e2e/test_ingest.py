import importlib.util
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
from playwright.sync_api import expect

from tests.e2e.browsing import create_admin, follow, press
from tests.spans import chat, chat_span, request_of
from tests.support import shared, wait_for
from tests.webapp.helpers import trace
from webapp.cli.supervisor import free_port

ASK = """
import asyncio, sys
asked = {"messages": [{"role": "user", "content": sys.argv[1]}], "max_tokens": 2}
model, upstream = sys.argv[2:]
"""
BY_OTEL = (
    ASK
    + """
import openai
openai.OpenAI(base_url=upstream, api_key="none").chat.completions.create(model=model, **asked)
"""
)
BY_LITELLM = (
    ASK
    + """
options = {"model": f"openai/{model}", "api_base": upstream, "api_key": "none"}
async def main():
    await litellm.acompletion(**options, **asked)
    await asyncio.sleep(1)
    await asyncio.to_thread(litellm.completion, **options, **asked)
    await asyncio.sleep(1)
asyncio.run(main())
"""
)


def test_every_acknowledged_trace_outlives_sigkill_once(installation):
    key = json.loads(installation.run("project", "create", "shop", "--json").stdout)["api_key"]
    listener = socket.create_server(("127.0.0.1", 0))
    rng = random.Random(0)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    acknowledged = set()
    numbers = itertools.count(1)
    stop = threading.Event()
    failures = []

    def send(client, size, by_otlp):
        batch = [next(numbers) for _ in range(size)]
        if by_otlp:
            path = "/v1/traces"
            body = request_of([chat_span(n, 1, chat(f"{n}", "A")) for n in batch])
        else:
            path = "/api/v1/traces"
            body = json.dumps([trace(f"{n}", id=n) for n in batch])
        # Half of the senders try again, as an exporter would, and half give up.
        for _ in range(1 + 5 * (batch[0] % 2)):
            try:
                status = client.post(path, content=body).status_code
            except httpx.TransportError:
                continue
            return acknowledged.update(batch) if status == 200 else failures.append(status)
        return None

    def keep_sending(*how):
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}) as client:
            while not stop.is_set():
                send(client, *how)

    senders = [
        threading.Thread(target=keep_sending, args=how)
        for how in itertools.product((1, 1, 25), (False, True))
    ]
    for sender in senders:
        sender.start()
    command = [sys.executable, "-m", "uvicorn", "--factory", "webapp.asgi:create_app"]
    command += ["--fd", str(listener.fileno()), "--log-level", "error"]
    try:
        for _ in range(5):
            web = subprocess.Popen(
                command, env=installation.environment, pass_fds=[listener.fileno()]
            )
            try:
                enough = len(acknowledged) + 100
                wait_for(lambda enough=enough: len(acknowledged) > enough)
                time.sleep(rng.uniform(0, 0.3))
            finally:
                web.kill()
                web.wait()
    finally:
        stop.set()
        listener.close()
        for sender in senders:
            sender.join()

    exported = installation.run("export", "--project", "shop").stdout
    stored = [int(json.loads(line)["messages"][-2]["content"]) for line in exported.splitlines()]
    assert failures == []
    assert len(stored) == len(set(stored))
    assert acknowledged <= set(stored)
    searched = installation.run("export", "--project", "shop", "--filter", "q=a").stdout
    searched += installation.run("export", "--project", "shop", "--filter", "q=ships").stdout
    assert searched.count("\n") == len(stored)


def test_large_requests_are_stored_by_processes_that_are_replaced_and_end_with_the_web(
    installation,
):
    port = free_port()
    installation.url = f"http://127.0.0.1:{port}"
    app = installation.project("shop")
    command = [sys.executable, "-m", "uvicorn", "--factory", "webapp.asgi:create_app"]
    web = psutil.Popen([*command, "--port", str(port)], env=installation.environment)

    def send(number):
        records = [trace("word " * 50_000, id=number), {"messages": "hello"}]
        return app.post("/api/v1/traces", json=records)

    def storing_processes():
        return [child for child in web.children() if "spawn_main" in " ".join(child.cmdline())]

    try:
        wait_for(lambda: any(each.status == "LISTEN" for each in web.net_connections()))
        with ThreadPoolExecutor(4) as senders:
            receipts = [reply.json() for reply in senders.map(send, range(8))]
        assert [receipt["ids"] for receipt in receipts] == [[str(n)] for n in range(8)]
        assert {receipt["rejected"][0]["index"] for receipt in receipts} == {1}

        refusal = app.post("/v1/traces", content=b"\xff" * 300_000)
        assert (refusal.status_code, b"not an OTLP request" in refusal.content) == (400, True)

        killed = storing_processes()
        assert len(killed) == 2
        for process in killed:
            process.kill()
        assert [send(8).status_code, send(8).status_code] == [503, 200]
        assert len(app.get("/api/v1/traces").json()["items"]) == 9
        [replacement] = storing_processes()
    finally:
        web.kill()
    wait_for(lambda: not replacement.is_running() or replacement.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_a_new_user_connects_imports_finds_and_exports(
    page, installation, inference_url, tiny_model
):
    if not all(map(importlib.util.find_spec, ("anthropic", "litellm", "opentelemetry.distro"))):
        pytest.skip("The extra `sdks` is not installed")
    installation.up("--no-inference")
    app = installation.project("shop", "--upstream", inference_url)
    create_admin(page, installation)
    follow(page, "shop")
    follow(page, "Get a snippet to paste")
    expect(page.get_by_text("Waiting for the first trace")).to_be_visible()
    press(page, "Fill in a new key")
    expect(page.get_by_text("The snippets now hold a key")).to_be_visible()
    code = {
        name: page.locator(f"#snippet-{name}").text_content()
        for name in ("curl", "openai", "responses", "anthropic", "otel", "litellm")
    }
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }
    traced = code["otel"] + '\nopentelemetry-instrument python -c "$0" "$@"'
    for command, shown in (
        (["sh", "-c", code["curl"]], "Where is my card?"),
        (["python", "-c", code["openai"]], "Where is my card?"),
        (["python", "-c", code["responses"]], "Where is my parcel?"),
        (["python", "-c", code["anthropic"]], "Where is my refund?"),
        (["sh", "-c", traced, BY_OTEL, "pear", tiny_model, inference_url], "pear"),
        (["python", "-c", code["litellm"] + BY_LITELLM, "dog", tiny_model, inference_url], "dog"),
    ):
        subprocess.run(command, env=environment, check=True, timeout=120)
        expect(page.locator("#latest")).to_have_text(shown, timeout=30_000)
    wait_for(lambda: len(app.get("/api/v1/traces").json()["items"]) == 7, 30)
    app.post("/api/v1/traces", json={"messages": "hello"})
    expect(page.get_by_text("messages: this must be a list.")).to_be_visible(timeout=30_000)

    follow(page, "Import a file")
    page.get_by_label("File").set_input_files(shared("data/awkward/spreadsheet.csv"))
    press(page, "Upload and preview")
    expect(page.get_by_text("Is the café fee 2,50 €?")).to_be_visible()
    page.get_by_label("Model's reply").select_option("")
    expect(page.get_by_text("No column is named as the output")).to_be_visible()
    page.get_by_label("Model's reply").select_option("ANSWER")
    expect(page.get_by_text("Should be: Yes.")).to_be_visible()
    press(page, "Import")
    expect(page.get_by_text("3 stored, 0 known, 0 refused")).to_be_visible(timeout=60_000)

    follow(page, "See the traces")
    page.get_by_label("Search").fill("CAFE fees")
    press(page, "Find")
    follow(page, "Act on all matches")
    page.get_by_label("Tag").fill("money")
    press(page, "Add the tag")
    expect(page.get_by_text("Done for 1 trace.")).to_be_visible(timeout=60_000)
    follow(page, "See the traces")
    follow(page, "money")
    expect(page.get_by_role("row")).to_have_count(2)
    page.get_by_text("Export").click()
    with page.expect_download() as download:
        follow(page, "Tracewheel, with labels")
    exported = json.loads(Path(download.value.path()).read_text())
    assert (exported["tags"], exported["labels"][0]["verdict"]) == (["money"], "good")
