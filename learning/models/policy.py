"""A base model with its tokenizer, set up for the prefix tree."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from learning.errors import UserError
from learning.hardware import best_device, best_dtype
from learning.models.adapter_keys import layers_prefix_in_checkpoint
from learning.models.chat import ChatRenderer
from learning.models.pretrained import load_pretrained
from learning.rollout.decoder import fits_the_tree, fuse_weights

_UNSTATED_CONTEXT_LENGTH = 1 << 17


@dataclass(frozen=True)
class BaseModelInfo:
    """What is known about a base model before its weights are loaded."""

    name: str
    chat: ChatRenderer
    context_length: int
    parameters: int


@dataclass
class Policy:
    model: Any
    chat: ChatRenderer
    name: str
    revision: str

    @property
    def context_length(self) -> int:
        return _context_length(self.model.config)


def load_base(name: str) -> BaseModelInfo:
    """Read a model's tokenizer and configs, and none of its weights."""
    tokenizer = _load_tokenizer(name)
    config = load_pretrained(AutoConfig, name)
    try:
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config)
    except ValueError as error:
        raise UserError(f"{name} is not a causal language model: choose a chat model.") from error
    try:
        generation_config = load_pretrained(GenerationConfig, name)
    except UserError:
        # The file is optional.
        generation_config = model.generation_config
    return BaseModelInfo(
        name=name,
        chat=ChatRenderer(tokenizer, _stop_tokens(generation_config)),
        context_length=_context_length(config),
        parameters=model.num_parameters(),
    )


def load_policy(name: str, dtype: torch.dtype | None = None) -> Policy:
    tokenizer = _load_tokenizer(name)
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
    # An adapter's keys are named after it on export.
    model.checkpoint_layers_prefix = layers_prefix_in_checkpoint(name)
    chat = ChatRenderer(tokenizer, _stop_tokens(model.generation_config))
    return Policy(model, chat, name, _revision(name))


def _load_tokenizer(name: str) -> Any:
    tokenizer = load_pretrained(AutoTokenizer, name)
    if not tokenizer.chat_template:
        raise UserError(f"{name} has no chat template: choose an instruction-tuned model.")
    return tokenizer


def _stop_tokens(generation_config: Any) -> frozenset[int]:
    stop = generation_config.eos_token_id
    return frozenset([stop] if isinstance(stop, int) else stop or [])


def _context_length(config: Any) -> int:
    text_config = config.get_text_config()
    return int(getattr(text_config, "max_position_embeddings", _UNSTATED_CONTEXT_LENGTH))


def _revision(name: str) -> str:
    """Return the hub's commit, which names the snapshot's folder. A local folder has none."""
    cached = None if Path(name).is_dir() else try_to_load_from_cache(name, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""
