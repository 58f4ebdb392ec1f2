"""Tiny random checkpoints of the models that have a vision tower or experts."""

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from tests import templates

_TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 3000,
}
_QWEN3_5_TEXT = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]},
}
_QWEN3_5_VISION = {"depth": 1, "hidden_size": 32, "num_heads": 1, "out_hidden_size": 64}
_GEMMA3_VISION = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 1}


def save_qwen3_5(folder):
    return _save_with_vision(folder, "qwen3_6", "qwen3_5", _QWEN3_5_TEXT, _QWEN3_5_VISION)


def save_gemma3(folder):
    return _save_with_vision(folder, "gemma3", "gemma3", {}, _GEMMA3_VISION)


def save_qwen3_moe(folder):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    return templates.save_model(folder, "qwen3", "qwen3_moe", **experts)


def _save_with_vision(folder, family, architecture, text, vision):
    tokenizer = templates.tokenizer_for(family)
    tokenizer.save_pretrained(folder)
    vocabulary = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id}
    config = AutoConfig.for_model(
        architecture,
        text_config=_TEXT | vocabulary | text,
        vision_config=vision | {"intermediate_size": 32},
    )
    torch.manual_seed(0)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return str(folder)
