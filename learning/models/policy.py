"""Loads a base model with its tokenizer: whole, or without its weights."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    GenerationConfig,
)

from learning.errors import UserError
from learning.hardware import best_device, best_dtype
from learning.models.adapter_keys import layers_prefix_in_checkpoint
from learning.models.chat import ChatRenderer
from learning.models.pretrained import load_pretrained
from learning.models.quantisation import (
    check_quantisation,
    is_quantised,
    keep_differentiable,
    loading_options,
    uses_bitsandbytes,
)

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
    """A loaded model, with the renderer of its chats."""

    model: Any
    """A transformers model, or a peft model once it has an adapter."""
    chat: ChatRenderer
    name: str
    """The base model's name on the hub, or its folder."""
    revision: str
    """The hub's commit of the base model. It is empty for a folder."""

    @property
    def context_length(self) -> int:
        return _context_length(self.model.config)


def load_base_info(name: str) -> BaseModelInfo:
    """Read a model's tokenizer and configs, and none of its weights."""
    tokenizer = _load_tokenizer(name)
    model = load_meta_model(name)
    return BaseModelInfo(
        name=name,
        chat=ChatRenderer(tokenizer, _stop_tokens(model.generation_config)),
        context_length=_context_length(model.config),
        parameters=model.num_parameters(),
    )


def load_meta_model(name: str) -> Any:
    """Return the model with no weights, on torch's meta device."""
    config = load_pretrained(AutoConfig, name)
    check_quantisation(name, config)
    with torch.device("meta"):
        model = _auto_class(name, config).from_config(config)
    # A model need not have a generation_config.
    with suppress(UserError):
        model.generation_config = load_pretrained(GenerationConfig, name)
    return model


def load_policy(name: str, dtype: torch.dtype | None = None, *, four_bit: bool = False) -> Policy:
    """Load a frozen base model onto the best device."""
    tokenizer = _load_tokenizer(name)
    model = load_model(name, dtype or best_dtype(), four_bit=four_bit)
    move_to_device(model)
    return _make_policy(name, model, tokenizer)


def load_weightless_policy(name: str, dtype: torch.dtype | None = None) -> Policy:
    """Return a policy that can hold and save an adapter, but has no real base weights.

    It is for a process whose ranks hold the base. Each base weight is a view of one zero, and so
    takes no memory.
    """
    model = load_meta_model(name)
    zero = torch.zeros((), dtype=dtype or best_dtype())
    for module in model.modules():
        for key, weight in list(module.named_parameters(recurse=False)):
            placeholder = torch.nn.Parameter(zero.expand(weight.shape), requires_grad=False)
            setattr(module, key, placeholder)
    return _make_policy(name, model.eval(), _load_tokenizer(name))


def load_model(name: str, dtype: torch.dtype, *, four_bit: bool = False) -> Any:
    """Return the frozen base. Unless bitsandbytes holds them, its weights are still on the CPU."""
    config = load_pretrained(AutoConfig, name)
    check_quantisation(name, config, four_bit=four_bit)
    options = loading_options(config, dtype, four_bit=four_bit)
    if uses_bitsandbytes(config, four_bit=four_bit):
        options["device_map"] = {"": best_device()}
    loader = _auto_class(name, config)
    model = load_pretrained(loader, name, dtype=dtype, use_safetensors=True, **options)
    keep_differentiable(model)
    return model.requires_grad_(False).eval()


def move_to_device(model: Any) -> None:
    """Move a model to the best device, unless bitsandbytes has put it there already."""
    if is_quantised(model):
        return
    for weight in model.parameters():
        # Weights mapped from their file are misaligned, which slows every matrix product.
        weight.data = weight.data.to(best_device(), copy=True)
    model.to(best_device())


def _auto_class(name: str, config: Any) -> Any:
    """Choose the transformers class that loads a model with this config."""
    if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING:
        return AutoModelForCausalLM
    # Mistral 3's checkpoints have a vision tower, and no class for their text alone.
    if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder:
        return AutoModelForImageTextToText
    raise UserError(f"{name} is not a causal language model: choose a chat model.")


def _make_policy(name: str, model: Any, tokenizer: Any) -> Policy:
    # `lora.export` names an adapter's keys by this prefix.
    model.checkpoint_layers_prefix = layers_prefix_in_checkpoint(name)
    chat = ChatRenderer(tokenizer, _stop_tokens(model.generation_config))
    return Policy(model=model, chat=chat, name=name, revision=revision_of(name))


def _load_tokenizer(name: str) -> Any:
    tokenizer = load_pretrained(AutoTokenizer, name)
    if not tokenizer.chat_template:
        raise UserError(f"{name} has no chat template: choose an instruction-tuned model.")
    return tokenizer


def _stop_tokens(generation_config: Any) -> frozenset[int]:
    stop = generation_config.eos_token_id
    if isinstance(stop, int):
        return frozenset([stop])
    return frozenset(stop or [])


def _context_length(config: Any) -> int:
    text_config = config.get_text_config()
    return int(getattr(text_config, "max_position_embeddings", _UNSTATED_CONTEXT_LENGTH))


def revision_of(name: str) -> str:
    """Return the hub's commit, which names the snapshot's folder. A local folder has none."""
    if Path(name).is_dir():
        return ""
    cached = try_to_load_from_cache(name, "config.json")
    return Path(cached).parent.name if isinstance(cached, str) else ""
