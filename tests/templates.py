"""Tokenizers and tiny random models for the chat templates of real model families.

Each tokenizer is SmolLM2's byte-level one, with the family's own added tokens and template.
"""

import copy
from dataclasses import dataclass
from functools import cache

import torch
from tokenizers import AddedToken
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from learning.models.chat import ChatRenderer
from tests.support import SMALL_MODEL, shared


@dataclass(frozen=True)
class Family:
    """Tokens are separated by spaces. As in real tokenizers, not all added tokens are special."""

    eos: str
    special: str = ""
    ordinary: str = ""
    bos: str = "<|im_start|>"
    folder: str = "chat-templates"


_THINK = "<think> </think>"
_CALLS = "<tool_call> </tool_call> <tool_response> </tool_response>"
_CHATML = Family("<|im_end|>", ordinary=f"{_THINK} {_CALLS}")
_THINK_SCORED = Family("<|end|>", "<|start|>", _THINK, folder="misread")
_TURN_END = Family("<|endoftext|>", "<|start|> <|over|>", folder="misread")

FAMILIES = {
    "qwen3": _CHATML,
    "qwen3_instruct_2507": _CHATML,
    "qwen3_5_think": _CHATML,
    "qwen3_5_nothink": _CHATML,
    "qwen3_6": _CHATML,
    "nemotron_3_nano": _CHATML,
    "glm4moe": Family(
        "<|endoftext|>",
        special="[gMASK] <sop> <|system|> <|user|> <|assistant|> <|observation|>",
        ordinary=f"{_THINK} {_CALLS} <arg_key> </arg_key> <arg_value> </arg_value>",
    ),
    "gemma3": Family("<eos>", "<start_of_turn> <end_of_turn>", bos="<bos>"),
    "diffusion_gemma": Family(
        "<eos>",
        special='<|turn> <turn|> <|think|> <|channel> <channel|> <|tool> <tool|> <|"|> '
        "<|tool_call> <tool_call|> <|tool_response> <tool_response|>",
        bos="<bos>",
    ),
    "gptoss": Family(
        "<|return|>", "<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|>"
    ),
    "llama3_1": Family(
        "<|eot_id|>",
        special="<|start_header_id|> <|end_header_id|> <|eom_id|> <|python_tag|>",
        bos="<|begin_of_text|>",
    ),
    "phi3_5": Family("<|endoftext|>", "<|system|> <|user|> <|assistant|> <|end|>"),
    "think-scored-a": _THINK_SCORED,
    "think-scored-b": _THINK_SCORED,
    "turn-end-a": _TURN_END,
    "turn-end-b": _TURN_END,
}
REAL_FAMILIES = [name for name, family in FAMILIES.items() if family.folder == "chat-templates"]


def template_of(name):
    """Return the family's template. The test is skipped without the shared folder."""
    return shared(f"data/{FAMILIES[name].folder}/{name}.jinja").read_text()


def build_tokenizer(template, family):
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL)
    tokenizer.add_special_tokens({"eos_token": family.eos, "bos_token": family.bos})
    tokenizer.add_tokens(family.special.split(), special_tokens=True)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in family.ordinary.split()])
    tokenizer.chat_template = template
    return tokenizer


@cache
def _family_tokenizer(family):
    return build_tokenizer("", family)


def tokenizer_for(name):
    """Return the family's tokenizer. It shares its vocabulary with others, so add no tokens."""
    template = template_of(name)
    tokenizer = copy.copy(_family_tokenizer(FAMILIES[name]))
    tokenizer.chat_template = template
    return tokenizer


@cache
def chat_for(name):
    """Return a renderer that knows no stop token but the tokenizer's EOS."""
    return ChatRenderer(tokenizer_for(name), frozenset())


def save_model(folder, name, architecture="qwen3", **options):
    """Save a random model of two layers with the family's tokenizer. vLLM can serve it."""
    tokenizer = tokenizer_for(name)
    tokenizer.save_pretrained(folder)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "head_dim": 32,
        "max_position_embeddings": 4096,
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "tie_word_embeddings": False,
    }
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(architecture, **sizes | options))
    # An adapter cannot change the head, and one of the usual scale never gives a sure answer.
    model.lm_head.weight.data *= 20
    model.save_pretrained(folder)
    return str(folder)


def json_format(schema):
    """Return the `response_format` that asks for this schema."""
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
