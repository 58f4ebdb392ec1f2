"""Tiny random checkpoints of each family of open models, laid out as the real ones are."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests import tiny

_TEXT = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 2048,
}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
_SLIDING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
_HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]},
}
_GEMMA4 = _SLIDING | {
    "num_hidden_layers": 4,
    "layer_types": 2 * _SLIDING["layer_types"],
    "num_kv_shared_layers": 2,
    "global_head_dim": 64,
    "hidden_size_per_layer_input": 16,
    "final_logit_softcapping": 30.0,
}
_UNTIED = {"tie_word_embeddings": False}
_VISION = {"num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 1}
_QWEN_VISION = {"depth": 1, "hidden_size": 32, "num_heads": 1, "out_hidden_size": 128}

FAMILIES = {
    "llama": ({}, None),
    "qwen3": ({}, None),
    "qwen3_moe": (_EXPERTS, None),
    "qwen3_5": (_HYBRID, _QWEN_VISION),
    "qwen3_5_moe": (_HYBRID | _EXPERTS | {"shared_expert_intermediate_size": 64}, _QWEN_VISION),
    "gemma3": (_SLIDING | {"query_pre_attn_scalar": 24}, _VISION),
    "gemma4": (_GEMMA4, _VISION | {"num_key_value_heads": 1, "head_dim": 32}),
    "gpt_oss": (_SLIDING | {"num_local_experts": 4, "num_experts_per_tok": 2}, None),
    "mistral3": (
        {"model_type": "mistral", "sliding_window": None} | _UNTIED,
        _VISION | {"model_type": "pixtral", "head_dim": 32},
    ),
}
"""Each one's settings for its text, and for its vision tower."""

_CAPPED = {"attn_logit_softcapping": 0.1, "final_logit_softcapping": 2.0}
_DYNAMIC_ROPE = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}
_MAMBA = {
    "num_heads": 8,
    "n_groups": 1,
    "state_size": 8,
    "chunk_size": 16,
    "initializer_range": 0.02,
}
OTHERS = {
    "gemma2": (_SLIDING | _CAPPED, None),
    "granite": ({"logits_scaling": 2.0, "attention_multiplier": 0.3}, None),
    "mixtral": ({"num_local_experts": 4, "sliding_window": 16}, None),
    "qwen2": ({"rope_parameters": _DYNAMIC_ROPE}, None),
    "mamba2": (_MAMBA | _UNTIED, None),
    "phi3": ({}, None),
    "lfm2": ({"layer_types": ["conv", "full_attention"]} | _UNTIED, None),
}
"""Soft caps, scaled logits, fused projections, and three that only the plain backend can run."""


def save_family(folder, family, tokenizer=None, **changes):
    tokenizer = tokenizer or tiny.word_tokenizer()
    tokenizer.save_pretrained(folder)
    text, vision = (FAMILIES | OTHERS)[family]
    tokens = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": 2}
    text = _TEXT | tokens | {"vocab_size": len(tokenizer)} | text | changes
    if family == "gemma4":
        text["vocab_size_per_layer_input"] = text["vocab_size"]
    torch.manual_seed(0)
    if vision:
        vision = vision | {"intermediate_size": 32}
        config = AutoConfig.for_model(family, text_config=text, vision_config=vision)
        config.tie_word_embeddings = config.text_config.tie_word_embeddings
        model = AutoModelForImageTextToText.from_config(config)
    else:
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **text))
    # An adapter cannot change the head, and one of the usual scale never gives a sure answer.
    model.lm_head.weight.data *= 4
    for name, weight in model.named_parameters():
        if weight.ndim == 1:
            # Left at zero and one, they would hide a pass that forgets them.
            weight.data += 0.1 * torch.randn_like(weight)
        if name.endswith("A_log"):
            # Or linear attention would forget a prompt within a token or two.
            weight.data.fill_(-4)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder)
    return str(folder)
