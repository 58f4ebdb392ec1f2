"""The recommended models' figures follow from their shapes, as docs/serving.md says."""

import math

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from learning.backends.footprint import Footprint, has_experts
from learning.clients.vllm.parsers import parsers_for
from learning.models.recommended import RECOMMENDED
from learning.training.config import TrainingConfig
from learning.training.memory_estimate import needed_bytes


def shape(kind, layers, width, inner, heads, key_heads, vocabulary, **others):
    sizes = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "intermediate_size": inner,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": 128,
        "vocab_size": vocabulary,
    }
    return AutoConfig.for_model(kind, **sizes | others)


EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
SHAPES = {
    "Qwen/Qwen3-4B-Instruct-2507": shape(
        "qwen3", 36, 2560, 9728, 32, 8, 151_936, tie_word_embeddings=True
    ),
    "Qwen/Qwen3-8B": shape("qwen3", 36, 4096, 12_288, 32, 8, 151_936),
    "Qwen/Qwen3.5-9B": AutoConfig.for_model("qwen3_5_text"),
    "meta-llama/Llama-3.1-8B-Instruct": shape("llama", 32, 4096, 14_336, 32, 8, 128_256),
    "google/gemma-3-12b-it": shape("gemma3_text", 48, 3840, 15_360, 16, 8, 262_208, head_dim=256),
    "openai/gpt-oss-20b": AutoConfig.for_model(
        "gpt_oss", num_hidden_layers=24, num_local_experts=32
    ),
    "Qwen/Qwen3-30B-A3B-Instruct-2507": shape(
        "qwen3_moe", 48, 2048, 6144, 32, 4, 151_936, **EXPERTS
    ),
}


def serving_bytes(model):
    weights = 2 * model.num_parameters()
    if model.config.model_type == "gpt_oss":
        # vLLM keeps its experts packed, at 4.25 bits.
        experts = sum(weight.numel() for weight in model.parameters() if weight.ndim == 3)
        weights -= experts * (2 - 4.25 / 8)
    return weights + 32_768 * Footprint.of(model, 2, compiled=True).cache + 3e9


def training_bytes(model, *, four_bit):
    config = TrainingConfig(max_prompt_tokens=8192, four_bit=four_bit)
    return needed_bytes(model, config, 2)[0]


@pytest.mark.parametrize("recommended", RECOMMENDED, ids=lambda model: model.name)
def test_the_memory_figures_are_the_estimates_for_the_models_shape(recommended):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(SHAPES[recommended.name])
    four_bit = 0 if has_experts(model) else training_bytes(model, four_bit=True)
    estimates = [serving_bytes(model), training_bytes(model, four_bit=False), four_bit]
    assert [
        recommended.serving_gigabytes,
        recommended.training_gigabytes,
        recommended.four_bit_gigabytes or 0,
    ] == pytest.approx([math.ceil(estimate / 1e9) for estimate in estimates], rel=0.1)
    assert parsers_for(recommended.name).tool
