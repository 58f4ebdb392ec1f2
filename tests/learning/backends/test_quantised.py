"""A quantised base is trained rightly, or refused by name."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from learning.backends.selection import local_backend
from learning.errors import UserError
from learning.models import lora, quantisation
from learning.models.policy import load_base_info, load_model, load_policy
from tests import tiny
from tests.families import save_family
from tests.learning.backends.reference import (
    assert_same_gradients,
    assert_same_logprobs,
    backend_and_reference,
    branching_examples,
    reference_model,
    sampled_examples,
)

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def rewrite(name, weights=None, **quantization_config):
    file = Path(name, "config.json")
    if quantization_config:
        config = json.loads(file.read_text()) | {"quantization_config": quantization_config}
        file.write_text(json.dumps(config))
    if weights:
        save_file(weights, Path(name, "model.safetensors"), {"format": "pt"})
    return name


def weights_of(name):
    return {key: own.clone() for key, own in load_file(Path(name, "model.safetensors")).items()}


@pytest.mark.parametrize("stored_in_four_bits", [False, True])
def test_a_four_bit_base_gives_the_gradients_of_its_rounded_weights(stored_in_four_bits, tmp_path):
    from bitsandbytes.functional import dequantize_4bit

    whole = save_family(tmp_path / "whole", "qwen3")
    base = load_policy(whole, torch.float32, four_bit=True).model
    rounded = {
        key: dequantize_4bit(weight.data, weight.quant_state).float().cpu()
        for key, weight in base.named_parameters()
        if hasattr(weight, "quant_state")
    }
    assert len(rounded) == 14
    if stored_in_four_bits:
        base.save_pretrained(tmp_path / "packed")
        tiny.word_tokenizer().save_pretrained(tmp_path / "packed")
        assert load_base_info(str(tmp_path / "packed")).context_length == 2048
        base = load_policy(str(tmp_path / "packed"), torch.float32).model
    model = lora.new_adapter(base, rank=8)
    for weight in lora.trainable_weights(model).values():
        weight.data.normal_(std=0.02)
    adapter = lora.export(model, lora.snapshot(model), tmp_path / "adapter")
    reference = reference_model(rewrite(whole, weights_of(whole) | rounded), adapter)

    backend = local_backend(model)
    assert backend.name == "transformers"
    examples = branching_examples()
    assert_same_gradients(backend, reference, examples, tolerance=0.01)
    replies, sampled = sampled_examples(backend, [example.prompt for example in examples[:4]])
    assert_same_logprobs(sampled, reference, replies, tolerance=0.01)


def test_an_fp8_checkpoint_is_unpacked(tmp_path):
    name = save_family(tmp_path / "model", "qwen3", intermediate_size=256)
    weights = weights_of(name)
    expected = {}
    for key in [key for key in weights if key.endswith("proj.weight")]:
        packed = (weights[key] * 1024).to(torch.float8_e4m3fn)
        blocks = [size // 64 for size in packed.shape]
        weights |= {key: packed, f"{key}_scale_inv": torch.full(blocks, 1 / 1024)}
        expected[key] = packed.float() / 1024
    rewrite(name, weights, quant_method="fp8", weight_block_size=[64, 64])

    loaded = load_model(name, torch.float32).state_dict()
    torch.testing.assert_close({key: loaded[key] for key in expected}, expected)
    assert_same_gradients(*backend_and_reference(name, tmp_path), branching_examples())


def test_gpt_oss_in_mxfp4_is_unpacked(tmp_path):
    name = save_family(tmp_path / "model", "gpt_oss")
    weights = weights_of(name)
    expected = {}
    for key in [key for key in weights if key.endswith(("gate_up_proj", "down_proj"))]:
        experts, inputs, outputs = weights.pop(key).shape
        codes = torch.randint(16, (experts, outputs, inputs // 32, 32), dtype=torch.uint8)
        weights[f"{key}_blocks"] = codes[..., ::2] | codes[..., 1::2] << 4
        weights[f"{key}_scales"] = torch.full(codes.shape[:3], 127 - 7, dtype=torch.uint8)
        expected[key] = FP4_VALUES[codes.long()].flatten(2).mT / 2**7
    rewrite(name, weights, quant_method="mxfp4")

    loaded = load_model(name, torch.float32).state_dict()
    torch.testing.assert_close({key: loaded[key] for key in expected}, expected)
    assert_same_gradients(*backend_and_reference(name, tmp_path), branching_examples())


@pytest.mark.parametrize("method", ["awq", "gptq", "compressed-tensors"])
@pytest.mark.parametrize("load", [load_base_info, load_policy])
def test_other_methods_are_refused_by_name(method, load, tmp_path):
    name = rewrite(save_family(tmp_path, "llama"), quant_method=method)
    with pytest.raises(UserError, match=f"is quantised with {method}, which cannot be trained"):
        load(name)


def test_four_bits_without_bitsandbytes_names_the_extra(tiny_model, monkeypatch):
    monkeypatch.setattr(quantisation, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"tracewheel\[four-bit\]"):
        load_policy(tiny_model, four_bit=True)
