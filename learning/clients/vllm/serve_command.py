"""Writes the `vllm serve` command that a base model needs."""

import shlex
from urllib.parse import urlsplit

from learning.clients.vllm.flags import ADAPTERS_AT_ONCE
from learning.clients.vllm.parsers import parsers_for
from learning.limits import max_lora_rank_for

_RUNTIME_LORA = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
# vLLM would take Mistral's own tokenizer and weights, and make other prompts than the trainer.
_AS_TRANSFORMERS_DOES = ["--tokenizer-mode", "hf", "--config-format", "hf", "--load-format", "hf"]
# Its own default is the dashboard's port.
_LOCAL_SERVER = "http://127.0.0.1:8001/v1"


def model_flags(model: str, *, rank: int = 1, tool_template: str = "") -> list[list[str]]:
    """Return the flags that differ from model to model, in groups that belong together.

    `tool_template` is where the server sees our chat template, for a model that needs it.
    """
    parsers = parsers_for(model)
    groups = [
        ["--max-lora-rank", str(max_lora_rank_for(rank))],
        parsers.tool_flags,
        parsers.reasoning_flags,
        ["--chat-template", tool_template] if tool_template else [],
        _AS_TRANSFORMERS_DOES if parsers.tool == "mistral" else [],
    ]
    return [group for group in groups if group]


def serve_command(model: str, *, url: str = "", rank: int = 1, tool_template: str = "") -> str:
    """Return it for a shell. `url` is the address at which the server is expected."""
    lines = [
        ["vllm", "serve", model, *_address_flags(url or _LOCAL_SERVER)],
        ["--max-model-len", "auto", "--scheduling-policy", "priority"],
        ["--enable-lora", "--max-loras", str(ADAPTERS_AT_ONCE)],
        *model_flags(model, rank=rank, tool_template=tool_template),
    ]
    return f"{_RUNTIME_LORA} " + " \\\n  ".join(map(shlex.join, lines))


def listens_on_every_interface(url: str) -> bool:
    """Tell whether the command for a server at `url` leaves it open to other machines."""
    return urlsplit(url or _LOCAL_SERVER).hostname not in ("127.0.0.1", "localhost")


def _address_flags(url: str) -> list[str]:
    flags = []
    if not listens_on_every_interface(url):
        flags += ["--host", "127.0.0.1"]

    port = urlsplit(url).netloc.rpartition(":")[2]
    if port.isdecimal():
        flags += ["--port", port]
    return flags
