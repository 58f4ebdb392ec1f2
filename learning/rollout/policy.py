"""A base model with its tokenizer, set up for the prefix tree."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from learning.errors import UserError
from learning.hardware import best_device, best_dtype
from learning.rollout.chat import ChatRenderer
from learning.rollout.cpu_linear import use_onednn
from learning.rollout.pretrained import load_pretrained
from learning.training import tree_attention


@dataclass
class Policy:
    model: Any
    chat: ChatRenderer
    name: str
    revision: str

    @property
    def context_length(self) -> int:
        return int(self.model.config.max_position_embeddings)


def load_policy(name: str, dtype: torch.dtype | None = None) -> Policy:
    architecture = load_pretrained(AutoConfig, name).model_type
    if architecture not in tree_attention.ARCHITECTURES:
        raise UserError(
            f"{name} is a {architecture} model: choose one of the architectures "
            f"{', '.join(tree_attention.ARCHITECTURES)}."
        )
    tokenizer = load_pretrained(AutoTokenizer, name)
    if not tokenizer.chat_template:
        raise UserError(f"{name} has no chat template: choose an instruction-tuned model.")
    tree_attention.register()
    model = load_pretrained(
        AutoModelForCausalLM,
        name,
        dtype=dtype or best_dtype(),
        attn_implementation=tree_attention.TREE_ATTENTION,
        use_safetensors=True,
    )
    for weight in model.parameters():
        # Weights mapped from their file are misaligned, which slows every matrix product.
        weight.data = weight.data.to(best_device(), copy=True)
    model.to(best_device()).requires_grad_(False).eval()
    use_onednn(model)
    stop = model.generation_config.eos_token_id
    stop_tokens = frozenset([stop] if isinstance(stop, int) else stop or [])
    return Policy(model, ChatRenderer(tokenizer, stop_tokens), name, _revision(name))


def _revision(name: str) -> str:
    """The hub's commit, which names the snapshot's folder. A local folder has none."""
    cached = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""
