"""A real vLLM that was started with no parsers: what fails, for which cause, and what works."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from safetensors.torch import load_file, save_file

from learning.models import lora
from learning.preflight.findings import Level
from learning.preflight.run_preflight import preflight_for
from learning.sampling.vllm import ServerPool, ServerReplica
from learning.types import Prompt, Reference, Task
from tests import templates, tiny, tiny_agent
from tests.e2e.processes import vllm
from tests.support import wait_for
from tests.webapp.helpers import trace

# These share one server, so one process runs them all.
pytestmark = [pytest.mark.vllm, pytest.mark.xdist_group("vllm-preflight")]

NO_REASONING_PARSER = (
    "With thinking on, it does not part the reasoning from the answer. "
    "Restart vLLM with --reasoning-parser qwen3."
)
TOOL_FLAGS = "--enable-auto-tool-choice --tool-call-parser hermes"


@pytest.fixture(scope="module")
def bare_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare-server")
    with vllm(templates.save_model(folder / "model", "qwen3"), folder) as server:
        yield server


@pytest.fixture
def faults(bare_server, tmp_path):
    def of_a_run(text="Hello", tools=(), **config):
        prompt = Prompt.of([{"role": "user", "content": text}], [*tools])
        trainer = tiny.trainer(
            bare_server.model, [Task("one", prompt, Reference.of("Hi"))], **config
        )
        [findings] = preflight_for(trainer).run(tiny.server(bare_server.url, tmp_path / "policies"))
        assert bare_server.models() == [bare_server.model]
        return [
            str(finding) for finding in findings if finding.level in (Level.FAULT, Level.ABSENT)
        ]

    return of_a_run


def rename_exported_keys(monkeypatch, old, new):
    export = lora.export

    def renaming(*arguments):
        folder = export(*arguments)
        file = folder / "adapter_model.safetensors"
        save_file({key.replace(old, new): value for key, value in load_file(file).items()}, file)
        return folder

    monkeypatch.setattr(lora, "export", renaming)


def test_a_run_with_no_tools_and_no_thinking_needs_no_parser(faults):
    assert faults() == []


def test_vllm_loads_a_policy_that_was_not_yet_on_its_disk(bare_server, tmp_path):
    """Each look for an absent folder is an error inside vLLM's engine, which must outlive it."""
    disk = tmp_path / "disk"

    def refusals():
        return bare_server.log.read_text().count('/load_lora_adapter HTTP/1.1" 404')

    def bring_late(adapter):
        wait_for(lambda: refusals() >= 3)
        shutil.copytree(adapter, disk / "draft").rename(disk / adapter.name)

    def delivering(adapter):
        background = ThreadPoolExecutor(1)
        background.submit(bring_late, adapter)
        return background

    replica = ServerReplica(bare_server.url, served_folder=str(disk), arrival_seconds=120)
    pool = ServerPool([replica], tmp_path / "policies", delivering=delivering)
    prompt = Prompt.of([{"role": "user", "content": "Hello"}], [])
    trainer = tiny.trainer(bare_server.model, [Task("one", prompt, Reference.of("Hi"))])
    [findings] = preflight_for(trainer).run(pool)
    assert any("It applies an adapter" in str(finding) for finding in findings), findings
    assert refusals() >= 3


def test_vllm_does_not_reveal_that_it_ignores_priorities(bare_server):
    """The manual says so. If this fails, the preflight can check the scheduling policy."""
    assert "scheduling_policy" not in bare_server.log.read_text()
    request = {"model": bare_server.model, "prompt": [1], "max_tokens": 1, "priority": 100}
    assert httpx.post(f"{bare_server.url}/completions", json=request, timeout=120).is_success

    root = bare_server.url.removesuffix("/v1")
    metrics = httpx.get(f"{root}/metrics").text
    assert "vllm:" in metrics
    assert "fcfs" not in metrics
    assert httpx.get(f"{root}/server_info").status_code == 404


def test_thinking_needs_the_reasoning_parser(faults):
    assert faults(thinking=True) == [NO_REASONING_PARSER]


def test_tools_need_the_tool_parser(faults):
    expected = f"It refuses every request that has tools. Restart vLLM with {TOOL_FLAGS}."
    assert faults(tools=tiny_agent.TOOLS) == [expected]


def test_the_rank_must_be_allowed(faults):
    [fault] = faults(rank=24)
    assert fault.endswith("Restart vLLM with --max-lora-rank 32.")


def test_the_context_must_hold_the_prompts(faults):
    [fault] = faults("word " * 2100)
    assert fault.startswith("Its context holds 2,048 tokens, and the longest prompt has 2,1")


def test_an_adapter_that_loads_and_is_ignored_is_found(faults, monkeypatch):
    rename_exported_keys(monkeypatch, "model.layers.", "model.language_model.layers.")
    [fault] = faults()
    assert fault.startswith("It loads an adapter, but answers as the base model does")


def test_unknown_layers_are_not_blamed_on_the_rank(faults, monkeypatch):
    rename_exported_keys(monkeypatch, "up_proj", "experts")
    [fault] = faults()
    assert "layers to which this server applies no LoRA" in fault
    assert "--max-lora-rank" not in fault


def test_the_doctor_and_a_run_name_the_flags_and_vllm_samples_by_default(bare_server, installation):
    installation.up("--no-inference")
    served = ["--base-model", bare_server.model, "--upstream", bare_server.url]
    app = installation.project("shop", *served)
    report = installation.run("doctor").stdout
    print(report)
    for line in (TOOL_FLAGS, "--reasoning-parser qwen3", "It applies an adapter"):
        assert line in report

    label = {"verdict": "bad", "correction": "apple", "source": "reviewer"}
    # Long enough that the prompts in flight outgrow one of vLLM's batches.
    questions = [f"{text} {'and so on ' * 150}" for text, _ in tiny.questions(24)]
    traces = [trace(text, "?", labels=[label], split="train") for text in questions[:20]]
    traces += [trace(text, "?", labels=[label], split="validation") for text in questions[20:]]
    app.post("/api/v1/traces", json=traces).raise_for_status()
    app.post("/api/v1/rubrics", json=tiny.EXACT.model_dump()).raise_for_status()

    def ended_run(number, **config):
        config |= {"steps": 2, "warm_start_epochs": 0, "max_new_tokens": 34, "group_size": 2}
        app.post("/api/v1/runs", json={"config": config, "gate": False}).raise_for_status()
        route = f"/api/v1/runs/{number}"
        wait_for(lambda: app.get(route).json()["state"] not in ("queued", "running"), 400)
        return app.get(route).json()

    failed = ended_run(1, thinking=True)
    assert (failed["state"], failed["history"]) == ("failed", [])
    assert NO_REASONING_PARSER in failed["error"]

    run = ended_run(2)
    assert (run["error"], run["summary"]["sampler"]) == ("", "vLLM")
    assert run["summary"]["validation_tasks"] == 4
    gaps = [step["figures"]["mismatch"] for step in run["history"] if "mismatch" in step["figures"]]
    print("The mismatch of each step:", gaps)
    assert len(gaps) == 2
    assert bare_server.models() == [bare_server.model]
