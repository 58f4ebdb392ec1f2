"""Faults are injected in front of the built-in server. tests/e2e has those of a real vLLM."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from starlette.responses import JSONResponse, PlainTextResponse

from learning.clients.inference import InferenceClient
from learning.clients.vllm.adapter_probe import load_and_probe
from learning.models import lora
from learning.models.policy import load_policy
from learning.preflight.findings import Level
from learning.preflight.run_preflight import preflight_for
from learning.rewards.grader import Grader
from learning.server.engine import Engine
from learning.training.plan import TrainingData
from learning.training.run import Trainer
from learning.types import Prompt, RequestSettings
from tests import templates, tiny
from tests.replicas import replica
from tests.support import SMALL_MODEL
from webapp.cli.supervisor import free_port


@pytest.fixture
def preflight(tiny_model):
    return preflight_for(tiny.trainer(tiny_model, tiny.tasks(8)))


def problems(preflight, url, folder):
    [findings] = preflight.run(tiny.server(url, folder / "policies"))
    return [(finding.level, str(finding)) for finding in findings if finding.level != Level.PASSED]


def zeroing(part):
    """Make a server lose the adapter's weights whose names hold `part`."""

    def rewrite(route, body):
        if route == "/v1/load_lora_adapter":
            file = Path(body["lora_path"], "adapter_model.safetensors")
            weights = load_file(file)
            save_file({name: weights[name] * (part not in name) for name in weights}, file)
        return body

    return rewrite


def test_a_sound_server_passes_and_nothing_is_left_or_changed(preflight, engine, tmp_path):
    before = lora.snapshot(preflight.policy.model)
    with replica(engine) as server:
        assert problems(preflight, server.url, tmp_path) == []
        assert server.models() == [preflight.policy.name]
    assert list(tmp_path.iterdir()) == []
    torch.testing.assert_close(lora.snapshot(preflight.policy.model), before, rtol=0, atol=0)


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_server_that_ignores_the_adapter_fails(preflight, engine, tmp_path, has_weights):
    preflight = preflight if has_weights else replace(preflight, backend=None)
    with replica(engine) as sound, replica(engine, rewrite=zeroing("lora")) as ignoring:
        assert problems(preflight, sound.url, tmp_path) == []
        [(level, text)] = problems(preflight, ignoring.url, tmp_path)
    assert level == Level.FAULT
    assert "answers as the base model does" in text


def test_a_server_that_applies_a_part_of_the_adapter_fails(preflight, engine, tmp_path):
    with replica(engine, rewrite=zeroing("self_attn")) as server:
        [(level, _)] = problems(preflight, server.url, tmp_path)
    assert level == Level.FAULT


@pytest.mark.parametrize("part", ["mlp", "down_proj", "o_proj"])
def test_a_server_that_loses_a_smaller_part_does_not_pass(preflight, engine, tmp_path, part):
    with replica(engine, rewrite=zeroing(part)) as server:
        [(_, text)] = problems(preflight, server.url, tmp_path)
    assert "only a part of an adapter" in text


def test_a_chat_that_fails_does_not_hide_an_ignored_adapter(preflight, engine, tmp_path):
    def fail_chats(route, body):
        return PlainTextResponse("Busy.", 503) if "chat" in route else zeroing("lora")(route, body)

    with replica(engine, rewrite=fail_chats) as server:
        found = problems(preflight, server.url, tmp_path)
    assert [level for level, _ in found] == [Level.ABSENT, Level.FAULT]


def test_other_weights_under_the_same_name_fail(preflight, tiny_model, tmp_path):
    other = load_policy(tiny_model, torch.float32)
    other.model.lm_head.weight.data.neg_()
    with replica(Engine(other)) as server:
        [(level, text)] = problems(preflight, server.url, tmp_path)
    assert (level, text[:20]) == (Level.FAULT, "It has other weights")


def test_another_prompt_than_the_trainers_fails(preflight, engine, tmp_path):
    def drop_the_system_prompt(route, body):
        return body | {"messages": body["messages"][1:]} if "chat" in route else body

    with replica(engine, rewrite=drop_the_system_prompt) as server:
        [(level, text)] = problems(preflight, server.url, tmp_path)
    assert level == Level.FAULT
    assert text.startswith("It makes 9 tokens of a request, and the trainer 15.")


def test_one_refused_request_is_a_warning_and_another_is_tried(tiny_model, engine, tmp_path):
    """The five latest tasks share a schema that the server refuses."""

    def refuse_schemas(route, body):
        if "response_format" in (body or ()):
            return JSONResponse({"error": {"message": "Unsupported schema."}}, 400)
        return body

    settings = RequestSettings(response_format=templates.json_format({"type": "object"}))
    tasks = tiny.tasks(3)
    for task in tiny.tasks(5, start=3):
        tasks.append(replace(task, prompt=Prompt.of(task.prompt.messages, settings=settings)))
    preflight = preflight_for(tiny.trainer(tiny_model, tasks))

    with replica(engine, slots=3, rewrite=refuse_schemas) as server:
        [findings] = preflight.run(tiny.server(server.url, tmp_path))
    [warning] = [finding for finding in findings if finding.level != Level.PASSED]
    assert warning.level == Level.WARNING
    assert "Unsupported schema." in warning.text
    assert any(finding.text.startswith("A request's prompt has") for finding in findings)


def test_three_different_requests_that_are_all_refused_fail(preflight, engine, tmp_path):
    refused = []

    def refuse_chats(route, body):
        if "chat" not in route:
            return body
        refused.append(str(body["messages"]))
        return JSONResponse({"error": {"message": "No."}}, 400)

    with replica(engine, slots=3, rewrite=refuse_chats) as server:
        [(level, text)] = problems(preflight, server.url, tmp_path)
    assert len(refused) == len(set(refused)) == 3
    assert level == Level.FAULT
    assert text.startswith("It refuses one of the project's requests.")


@pytest.mark.parametrize(
    ("context_length", "levels"), [(15, [Level.FAULT]), (16, [Level.WARNING]), (40, [])]
)
def test_the_context_must_hold_the_longest_prompt(
    preflight, engine, tmp_path, context_length, levels
):
    with replica(engine, slots=3, context_length=context_length) as server:
        found = problems(preflight, server.url, tmp_path)
    assert [level for level, _ in found] == levels
    assert all("--max-model-len" in text for _, text in found)


def test_a_server_that_is_down_or_has_another_model_is_absent(preflight, agent_url, tmp_path):
    for url in (f"http://127.0.0.1:{free_port()}/v1", agent_url):
        assert [level for level, _ in problems(preflight, url, tmp_path)] == [Level.ABSENT]


@pytest.mark.slow
def test_a_base_in_four_bits_is_not_failed_for_its_rounding(tmp_path):
    """A model this small is rounded far more than the recommended ones."""
    pytest.importorskip("bitsandbytes")
    settings = {"four_bit": True, "steps": 0, "warm_start_epochs": 1, "warm_start_rate": 1e-4}
    tasks = tiny.tasks(2)
    trainer = Trainer(
        policy=load_policy(SMALL_MODEL, torch.float32, four_bit=True),
        parent=None,
        plan=tiny.plan(SMALL_MODEL, TrainingData(tasks, tiny.examples(tasks)), **settings),
        grader=Grader(tiny.EXACT),
        report=lambda *_: None,
    )
    engine = Engine(load_policy(SMALL_MODEL, torch.float32))
    with replica(engine) as sound, replica(engine, rewrite=zeroing("lora")) as ignoring:
        assert problems(preflight_for(trainer), sound.url, tmp_path) == []
        [(_, text)] = problems(preflight_for(trainer), ignoring.url, tmp_path)
        assert "answers as the base model does" in text

        adapter = trainer.run(tmp_path).adapter

        async def probe():
            async with InferenceClient(sound.url) as client:
                return await load_and_probe(client, SMALL_MODEL, adapter, str(adapter))

        assert asyncio.run(probe()).startswith("Served log-probabilities")
