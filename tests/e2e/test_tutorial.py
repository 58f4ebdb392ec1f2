"""Follows docs/tutorial.md: its commands in a shell, its clicks in Chromium, on a real vLLM.

A tiny model learns a toy sample. To follow the page with its own model and sample, which takes
much longer, and to retake its screenshots:

    TEST_SCREENSHOTS=docs pytest -s tests/e2e/test_tutorial.py
"""

import csv
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from tests import tiny
from tests.e2e.browsing import CURRENT, follow, keys, press, sign_in
from tests.e2e.processes import Process, vllm_environment
from tests.support import SMALL_MODEL, shared, wait_for
from webapp.cli.supervisor import free_port

pytestmark = pytest.mark.vllm

ROOT = Path(__file__).parents[2]
SCREENSHOTS = os.environ.get("TEST_SCREENSHOTS")
PATIENCE_SECONDS = 3600 if SCREENSHOTS else 480
SAMPLE = "webapp/demo/sample"
QUESTION = "The coffee machine is leaking again."

# It stands in for `vllm serve MODEL FLAGS`. The tutorial's flags come last, so they hold.
VLLM_ON_A_CPU = """#!/bin/sh
export MODEL="$2" PYTHONPATH="{imports}"
# One process fewer imports vLLM, so it starts sooner.
export VLLM_ENABLE_V1_MULTIPROCESSING=0
# Another test may share the cores, so a thread with no work must not spin.
export OMP_WAIT_POLICY=PASSIVE KMP_BLOCKTIME=0
shift 2
exec "{launcher}" "{environment}" 0 "$@"
"""


class Terminal:
    """Takes the tutorial's command blocks in order, and keeps the variables that they export."""

    def __init__(self, folder, environment, substitutions, servers):
        self.folder = folder
        self.environment = environment
        self.servers = servers
        text = (ROOT / "docs/tutorial.md").read_text()
        commands = "\0".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
        assert [old for old in substitutions if old not in commands] == []
        pattern = "|".join(map(re.escape, substitutions))
        commands = re.sub(pattern, lambda match: str(substitutions[match[0]]), commands)
        self.blocks = commands.split("\0")

    def _next_block(self, naming):
        block = self.blocks.pop(0)
        assert naming in block
        return block

    def run(self, naming):
        """Run the next block to its end, and return what it printed."""
        block = self._next_block(naming)
        exported = self.folder / "exported"
        result = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", f"{block}env -0 > {exported}"],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        print(block, result.stdout, result.stderr, sep="", flush=True)
        assert result.returncode == 0
        variables = exported.read_text().split("\0")[:-1]
        self.environment = dict(variable.split("=", 1) for variable in variables)
        return result.stdout

    def start(self, naming, ready):
        """Leave the next block running, and return its output once `ready` accepts that."""
        command = ["bash", "-c", self._next_block(naming)]
        log = self.folder / f"{naming.split()[0]}.log"
        server = Process(command, log, cwd=self.folder, env=self.environment)
        self.servers.enter_context(server.running())

        def is_ready():
            server.check()
            return ready(log.read_text())

        wait_for(is_ready, PATIENCE_SECONDS)
        return log.read_text()


@pytest.fixture
def scenario(tmp_path):
    """The model and the data, with a question and its right answer."""
    if SCREENSHOTS:
        return SimpleNamespace(sample=ROOT / SAMPLE, answer="office", substitutions={})
    sample = tmp_path / "sample"
    sample.mkdir()
    unsent = tiny.save_demo_data(sample, 700)
    # The provider says "animal" to these words, which both kinds have, so it is half right.
    (sample / "prompt.txt").write_text("fruit: plums\nanimal: please, today")
    question, answer = next(
        (text, kind) for text, kind in unsent if kind == "fruit" and "please" in text
    )
    substitutions = {
        # vLLM's CPU build has no kernel for narrower heads.
        SMALL_MODEL: tiny.save_tiny_model(tmp_path / "model", head_dim=32),
        QUESTION: question,
    }
    return SimpleNamespace(sample=sample, answer=answer, substitutions=substitutions)


@pytest.fixture
def ports():
    """A free port for each of the tutorial's."""
    return {port: free_port() for port in ("8000", "8001", "8002")}


@pytest.fixture
def terminal(tmp_path, installation, scenario, ports):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "bin").mkdir()
    vllm = tmp_path / "bin/vllm"
    vllm.write_text(
        VLLM_ON_A_CPU.format(
            imports=Path(__file__).with_name("vllm_imports"),
            launcher=shared("tools/vllm-cpu"),
            environment=vllm_environment(),
        )
    )
    vllm.chmod(0o755)
    path = [str(vllm.parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = installation.environment | {"PATH": os.pathsep.join(path)}
    substitutions = {
        "make setup && . .venv/bin/activate": "tracewheel --version",
        SAMPLE: scenario.sample,
        # vllm-command always prints the same port.
        "| tee": f"| sed 's/--port 8001/--port {ports['8001']}/' | tee",
        **ports,
        **scenario.substitutions,
    }
    with ExitStack() as servers:
        yield Terminal(tmp_path, environment, substitutions, servers)


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url).is_success
    return False


def screenshot(page, name, height):
    if SCREENSHOTS:
        page.set_viewport_size({"width": 1200, "height": height})
        # Plots are drawn again at the new size.
        page.wait_for_timeout(3000)
        page.screenshot(path=Path(SCREENSHOTS, name))


def open_tab(page, name):
    page.get_by_role("navigation", name="Project").get_by_role("link", name=name).click()


def make_the_provider_champion(page, provider_url):
    open_tab(page, "Releases")
    follow(page, "Deployments")
    form = page.locator("form", has=page.get_by_role("button", name="Add candidate"))
    form.get_by_label("Name").fill("closed-model")
    form.get_by_label("Model").fill("closed-model")
    form.get_by_label("Address").fill(provider_url)
    press(page, "Add candidate")
    expect(page.get_by_text("Its model answered a test request.")).to_be_visible()
    open_tab(page, "Releases")
    press(page, "Start from this one")
    expect(page.get_by_text("The champion is closed-model.")).to_be_visible()
    screenshot(page, "images/champion.png", 480)


def review_until_one_is_corrected(page, sample):
    with (sample / "train.csv").open(newline="") as file:
        right_answers = {row["text"]: row["label"] for row in csv.DictReader(file)}
    open_tab(page, "Overview")
    follow(page, "Start reviewing")
    while True:
        lines = [line.strip() for line in page.locator(CURRENT).inner_text().splitlines()]
        [right] = [right_answers[line] for line in lines if line in right_answers]
        if right not in lines:
            break
        keys(page, "g")
    page.keyboard.press("c")
    page.keyboard.type(right)
    screenshot(page, "images/review.png", 720)
    keys(page, "Escape", "b")
    expect(page.get_by_text("Flagged bad.")).to_be_visible()


def wait_for_status(page, wanted, meanwhile):
    """Fail with the page's own words if its badge changes to another status."""
    badge = page.locator("h1 + .badge")
    expect(badge).not_to_have_text(re.compile(meanwhile), timeout=1000 * PATIENCE_SECONDS)
    text = page.locator("#status").inner_text()
    print(text, flush=True)
    assert badge.inner_text() == wanted, text


def test_the_tutorial_ends_with_the_promoted_adapter_answering(terminal, page, scenario, ports):
    page.set_default_timeout(120_000)
    provider_url = f"http://127.0.0.1:{ports['8002']}/v1"
    terminal.run("tracewheel --version")
    terminal.run("hf download")
    terminal.start("provider.py", lambda _: answers(f"{provider_url}/models"))
    first_answer = terminal.run("app.py")
    assert first_answer.endswith(" (from closed-model)\n")
    assert not first_answer.startswith(scenario.answer)

    printed = terminal.start("tracewheel up", lambda log: "is ready" in log)
    print(printed)
    terminal.run("project create")
    page.goto(re.search(r"one-time link: (\S+)", printed)[1])
    sign_in(page, "Create the admin")
    follow(page, "helpdesk")
    make_the_provider_champion(page, provider_url)

    terminal.run("simulate.py users")
    open_tab(page, "Traces")
    screenshot(page, "images/traces.png", 560)
    review_until_one_is_corrected(page, scenario.sample)
    assert re.search(r"corrected \d\d+", terminal.run("simulate.py reviewer"))

    assert "vllm serve" in terminal.run("vllm-command")
    terminal.start("start-vllm.sh", lambda log: "Application startup complete" in log)
    assert "It applies an adapter" in terminal.run("doctor")

    terminal.run("/preferences")
    open_tab(page, "Training")
    press(page, "Retrain")
    expect(page.get_by_role("heading", name="Run 1")).to_be_visible()
    wait_for_status(page, "done", meanwhile="queued|running")
    expect(page.get_by_role("img", name="Validation reward")).to_be_visible()
    expect(page.get_by_role("link", name="See release 1")).to_be_visible()
    screenshot(page, "images/tutorial-run.png", 832)

    follow(page, "See release 1")
    expect(page.get_by_role("heading", name="Release 1")).to_be_visible()
    wait_for_status(page, "Live test", meanwhile="Comparing offline")
    terminal.run("--thumbs")
    wait_for_status(page, "Waiting for approval", meanwhile="Live test")
    page.reload()
    press(page, "Promote run-1")
    expect(page.locator("h1 + .badge")).to_have_text("Promoted")

    assert terminal.run("app.py").startswith(f"{scenario.answer} ")
    assert terminal.blocks == []
    latest = httpx.get(
        f"{terminal.environment['TRACEWHEEL']}/api/v1/traces",
        params={"user": "me", "adapter": "run-1"},
        headers={"Authorization": f"Bearer {terminal.environment['KEY']}"},
    )
    [trace] = latest.json()["items"]
    assert trace["messages"][-1]["content"].strip() == scenario.answer
