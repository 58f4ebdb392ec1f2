"""A real vLLM, started with the flags that we print, applies each family's adapter."""

import asyncio
import re
import shlex
from contextlib import contextmanager

import pytest
import torch

from learning.clients.vllm.adapter_probe import load_and_probe
from learning.clients.vllm.serve_command import serve_command
from learning.models import lora
from learning.preflight.adapters import sample_both
from learning.preflight.findings import Level
from learning.preflight.run_preflight import preflight_for
from learning.sampling.vllm import ServerReplica, load_published, publish_weights
from learning.types import Prompt, Reference, Task
from tests import templates, tiny, tiny_agent
from tests.e2e.processes import vllm
from tests.families import FAMILIES, save_family

pytestmark = pytest.mark.vllm

TEMPLATES = {
    "llama": "llama3_1",
    "qwen3": "qwen3",
    "qwen3_moe": "qwen3",
    "qwen3_5": "qwen3_5_think",
    "qwen3_5_moe": "qwen3_5_think",
    "gemma3": "gemma3",
    "gemma4": "diffusion_gemma",
    "gpt_oss": "gptoss",
}
MISTRAL_TEMPLATE = (
    "{% if tools %}[AVAILABLE_TOOLS]{{ tools | tojson }}[/AVAILABLE_TOOLS]{% endif %}"
    "{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}[TOOL_CALLS]{{ call.function.name }}"
    "[ARGS]{{ call.function.arguments | tojson }}{% endfor %}</s>"
    "{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}"
)
MISTRAL_TOKENS = templates.Family(
    "</s>", "[INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [ARGS]"
)
CHANGES = {"gemma4": {"attention_k_eq_v": True, "num_global_key_value_heads": 1}}
"""As in the larger Gemma 4 models, full attention's keys are its values too."""
WITH_EXPERTS = ["qwen3_moe", "qwen3_5_moe", "gpt_oss"]
"""With LoRA on, vLLM runs experts only by Triton's kernels, which its CPU build lacks."""


@contextmanager
def served_trainer(family, folder, **variables):
    """Yield a trainer on a task with tools, and the server of its base model."""
    if family == "mistral3":
        tokenizer = templates.build_tokenizer(MISTRAL_TEMPLATE, MISTRAL_TOKENS)
    else:
        tokenizer = templates.tokenizer_for(TEMPLATES[family])
    model = save_family(folder / "model", family, tokenizer, **CHANGES.get(family, {}))
    asked = Prompt.of([{"role": "user", "content": "Hello"}], tiny_agent.TOOLS)
    tasks = [Task("one", asked, Reference.of("Good day."))]
    settings = {"steps": 0, "warm_start_epochs": 8, "warm_start_rate": 2e-3, "max_new_tokens": 16}
    trainer = tiny.trainer(model, tasks, examples=tiny.examples(tasks), **settings)

    template = ""
    if trainer.policy.chat.tool_template:
        template = str(folder / "tools.jinja")
        (folder / "tools.jinja").write_text(trainer.policy.chat.tool_template)
    words = shlex.split(serve_command(model, tool_template=template).replace("\\\n", ""))
    flags = words[words.index("--max-model-len") :]
    if FAMILIES[family][1]:
        # The tiny checkpoints have no image processor.
        flags.append("--language-model-only")
    with vllm(model, folder, flags, **variables) as server:
        yield trainer, server


def on_server(server, work):
    async def connected():
        replica = ServerReplica(server.url)
        async with replica.client() as client:
            return await work(replica, client)

    return asyncio.run(connected())


def layer_kind(weight_name):
    return weight_name.partition(".lora_")[0].rpartition(".")[2]


def each_kind_of_layer_alone(trainer, server, folder):
    """Return each kind's gaps to the adapter and to the base. It could hide among the others."""
    prompt = trainer.policy.chat.prompt([{"role": "user", "content": "Tell me of your day."}])
    weights = lora.snapshot(trainer.model)
    base, *_ = on_server(server, lambda _, client: client.served_models())
    gaps = {}
    for kind in sorted(set(map(layer_kind, weights))):
        # These two only set how fast linear attention forgets and learns.
        scale = 30 if kind in ("in_proj_a", "in_proj_b") else 1
        own = weights | {
            name: scale * torch.randn_like(weight)
            for name, weight in weights.items()
            if "lora_B" in name and layer_kind(name) == kind
        }
        adapter = publish_weights(trainer.model, own, folder)
        _, samples = on_server(
            server,
            lambda replica, client, adapter=adapter: sample_both(
                client, replica, base, adapter, [prompt]
            ),
        )
        gaps[kind] = [round(samples.gap_to(trainer.backend, held), 3) for held in (own, weights)]
    return gaps


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in WITH_EXPERTS])
def test_the_preflight_passes_and_the_probe_sees_a_trained_adapter(family, tmp_path):
    with served_trainer(family, tmp_path) as (trainer, server):
        [findings] = preflight_for(trainer).run(tiny.server(server.url, tmp_path / "policies"))
        print(family, *findings, sep="\n")
        assert [finding for finding in findings if finding.level != Level.PASSED] == []
        assert "It reads tool calls." in map(str, findings)

        gaps = each_kind_of_layer_alone(trainer, server, tmp_path / "policies")
        print(gaps)
        assert [kind for kind, (ours, base) in gaps.items() if not ours < base / 2] == []

        (tmp_path / "run").mkdir()
        adapter = trainer.run(tmp_path / "run").adapter
        probed = on_server(
            server, lambda _, client: load_and_probe(client, server.model, adapter, str(adapter))
        )
        print(probed)
        ours, base = map(float, re.findall(r"\d+\.\d+", probed))
        assert ours < base / 2


@pytest.mark.parametrize("family", WITH_EXPERTS)
def test_every_layer_of_an_adapter_is_put_in_place_beside_experts(family, tmp_path):
    with served_trainer(family, tmp_path, VLLM_LOGGING_LEVEL="DEBUG") as (trainer, server):
        weights = lora.snapshot(trainer.model)
        adapter = publish_weights(trainer.model, weights, tmp_path / "policies")
        earlier = len(server.log.read_text())
        on_server(server, lambda replica, client: load_published(adapter, replica, client))
        placed = re.findall(
            r"loaded LoRA weights for module (\S+)\.", server.log.read_text()[earlier:]
        )

    packed = {"qkv_proj": "q_proj k_proj v_proj", "gate_up_proj": "gate_proj up_proj"}
    packed |= {"in_proj_qkvz": "in_proj_qkv in_proj_z", "in_proj_ba": "in_proj_b in_proj_a"}
    kinds = [name.rpartition(".")[2] for name in placed]
    unpacked = [part for kind in kinds for part in packed.get(kind, kind).split()]
    print(family, placed)
    assert sorted(unpacked) == sorted(layer_kind(name) for name in weights if "lora_B" in name)
