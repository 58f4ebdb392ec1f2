import asyncio

import httpx
import openai
import pytest
import torch

from learning.clients.inference import InferenceClient, InferenceError, reply_text
from learning.models import lora
from learning.models.policy import load_model, load_policy
from learning.sampling.constraints import OneOf
from learning.sampling.generation import Generation
from learning.server.app import create_app
from learning.server.engine import Engine
from tests import tiny
from tests.families import save_family
from tests.learning.backends.reference import assert_same_logprobs, examples_of, reference_model
from tests.support import serving


async def texts(client, requests, concurrency):
    replies = await client.chat_all(requests, concurrency)
    return [reply if isinstance(reply, Exception) else reply_text(reply) for reply in replies]


def with_client(url, use):
    async def run():
        async with InferenceClient(url) as client:
            return await use(client)

    return asyncio.run(run())


def greedy(model, text, **options):
    return {"model": model, "messages": tiny.messages(text), "temperature": 0, **options}


def test_adapters_and_the_base_answer_side_by_side(inference_url, adapters, tiny_model):
    asked = tiny.questions(20, start=100)
    base = [greedy(tiny_model, text, max_tokens=3) for text, _ in asked]

    async def use(client):
        before = await texts(client, base, 20)
        for name, path in adapters.items():
            await client.ensure_adapter(name, str(path))
        mixed = [greedy(name, text) for name in ("right", "lazy") for text, _ in asked]
        return before, await texts(client, mixed + base, 60)

    before, replies = with_client(inference_url, use)
    assert replies == [kind for _, kind in asked] + ["fruit"] * 20 + before


def test_an_evicted_adapter_is_read_again(inference_url, adapters, tmp_path):
    async def use(client):
        for number in range(6):
            (tmp_path / str(number)).symlink_to(adapters["right" if number % 2 else "lazy"])
            await client.ensure_adapter(f"many-{number}", str(tmp_path / str(number)))
        return await texts(client, [greedy(f"many-{n}", "just now dog here") for n in range(6)], 1)

    assert with_client(inference_url, use) == ["fruit", "animal"] * 3


def test_a_shared_prefix_is_computed_once(tiny_model):
    # The shared engine's cache is as full as earlier tests have left it.
    engine = Engine(load_policy(tiny_model, torch.float32))
    system = {"role": "system", "content": "pear " * 300}
    requests = [
        {"model": tiny_model, "max_tokens": 1, "messages": [system, *tiny.messages(text)[1:]]}
        for text, _ in tiny.questions(20)
    ]
    with serving(create_app(engine)) as url:
        replies = with_client(f"{url}/v1", lambda client: texts(client, requests, 20))
    assert all(isinstance(reply, str) for reply in replies)
    assert 300 < engine.computed_tokens < 2 * 300 + 20 * 9


def test_lora_routes_answer_with_vllms_statuses(inference_url, adapters, tmp_path):
    def post(route, **body):
        return httpx.post(f"{inference_url}/{route}_lora_adapter", json=body).status_code

    assert post("load", lora_name="twice", lora_path=str(adapters["lazy"])) == 200
    assert post("load", lora_name="twice", lora_path=str(adapters["lazy"])) == 400
    assert post("load", lora_name="absent", lora_path=str(tmp_path)) == 404
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        (tmp_path / name).write_text("rubbish")
    assert post("load", lora_name="broken", lora_path=str(tmp_path)) == 500
    with pytest.raises(InferenceError, match="other weights"):
        with_client(inference_url, lambda c: c.ensure_adapter("twice", str(adapters["right"])))
    assert post("unload", lora_name="twice") == 200
    assert post("unload", lora_name="twice") == 404


def test_a_seed_repeats_and_n_gives_that_many_choices(inference_url, tiny_model):
    client = openai.OpenAI(base_url=inference_url, api_key="none")
    options = {"model": tiny_model, "messages": tiny.messages("dog"), "max_tokens": 2}
    first, second = (client.chat.completions.create(n=5, seed=3, **options) for _ in range(2))
    assert len(first.choices) == 5
    assert first.choices == second.choices


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"model": "other"}, 404, "does not exist"),
        ({"messages": []}, 400, "messages"),
        ({"messages": tiny.messages("dog " * 600)}, 400, "context holds 512"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"response_format": {"type": "json_object"}}, 400, "short enums"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(inference_url, tiny_model, change, status, cause):
    reply = httpx.post(f"{inference_url}/chat/completions", json=greedy(tiny_model, "dog") | change)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]


def test_a_stream_holds_back_what_may_become_a_stop(inference_url, tiny_model):
    client = openai.OpenAI(base_url=inference_url, api_key="none")
    options = greedy(tiny_model, "dog", max_tokens=8)
    words = client.chat.completions.create(**options).choices[0].message.content.split()
    options["stop"] = " ".join(words[2:4])
    whole = client.chat.completions.create(**options).choices[0].message.content
    chunks = client.chat.completions.create(stream=True, **options)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole


def test_an_abandoned_reply_is_not_finished(engine):
    left = Generation((3, 4), 400, constraint=OneOf([(5,) * 400]))
    engine.generate(None, left, on_tokens=lambda _: engine.abandon(left))
    engine.generate(None, Generation((3, 4), 400, constraint=OneOf([(6,) * 400]))).result()
    assert left.rollouts == []


@pytest.mark.parametrize("family", ["gemma3", "qwen3_5_moe"])
def test_other_architectures_serve_adapters_and_the_base_side_by_side(family, tmp_path):
    name = save_family(tmp_path / "model", family)
    references = {None: load_model(name, torch.float32)}
    for seed in (1, 2):
        model = lora.new_adapter(load_policy(name, torch.float32).model, rank=4 * seed)
        for weight in lora.trainable_weights(model).values():
            weight.data.normal_(std=0.05)
        adapter = lora.export(model, lora.snapshot(model), tmp_path / str(seed))
        references[adapter] = reference_model(name, adapter)

    engine = Engine(load_policy(name, torch.float32))
    asked = [(adapter, Generation((5, 6, 7, last), 6)) for last in (8, 9) for adapter in references]
    for future in [engine.generate(adapter, generation) for adapter, generation in asked]:
        future.result()
    for adapter, generation in asked:
        examples, sampled = examples_of([generation])
        assert_same_logprobs(sampled, references[adapter], examples)
