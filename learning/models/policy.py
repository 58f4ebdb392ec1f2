"""A base model with its tokenizer, set up for the prefix tree."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoModelForCausalLM, AutoTokenizer

from learning.errors import UserError
from learning.hardware import best_device, best_dtype
from learning.models.chat import ChatRenderer
from learning.models.pretrained import load_pretrained
from learning.rollout.decoder import fits_the_tree, fuse_weights


@dataclass
class Policy:
    model: Any
    chat: ChatRenderer
    name: str
    revision: str

    @property
    def context_length(self) -> int:
        return int(getattr(self.model.config, "max_position_embeddings", 1 << 17))


def load_policy(name: str, dtype: torch.dtype | None = None) -> Policy:
    tokenizer = load_pretrained(AutoTokenizer, name)
    if not tokenizer.chat_template:
        raise UserError(f"{name} has no chat template: choose an instruction-tuned model.")
    model = load_pretrained(
        AutoModelForCausalLM,
        name,
        dtype=dtype or best_dtype(),
        use_safetensors=True,
    )
    for weight in model.parameters():
        # Weights mapped from their file are misaligned, which slows every matrix product.
        weight.data = weight.data.to(best_device(), copy=True)
    model.to(best_device()).requires_grad_(False).eval()
    if fits_the_tree(model.config):
        fuse_weights(model)
    stop = model.generation_config.eos_token_id
    stop_tokens = frozenset([stop] if isinstance(stop, int) else stop or [])
    return Policy(model, ChatRenderer(tokenizer, stop_tokens), name, _revision(name))


def _revision(name: str) -> str:
    """The hub's commit, which names the snapshot's folder. A local folder has none."""
    cached = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""
