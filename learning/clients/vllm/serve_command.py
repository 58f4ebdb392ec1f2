"""Writes the `vllm serve` command that a base model needs."""

import shlex
from urllib.parse import urlsplit

from learning.clients.vllm.flags import ADAPTERS_AT_ONCE, RUNTIME_LORA_VARIABLE
from learning.clients.vllm.parsers import parsers_for
from learning.limits import max_lora_rank_for

# vLLM would take Mistral's own tokenizer and weights, and make other prompts than the trainer.
_HUGGING_FACE_FORMATS = ["--tokenizer-mode", "hf", "--config-format", "hf", "--load-format", "hf"]
# vLLM's own default port is the dashboard's port.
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
    ]
    if tool_template:
        groups.append(["--chat-template", tool_template])
    if parsers.tool == "mistral":
        groups.append(_HUGGING_FACE_FORMATS)
    return [group for group in groups if group]


def serve_command(
    model: str, *, url: str = "", rank: int = 1, tool_template: str = "", port: int | None = None
) -> str:
    """Return the command for a shell.

    `url` is the address at which the server is expected. `port` takes the place of its port.
    """
    groups = [
        ["vllm", "serve", model, *_address_flags(url or _LOCAL_SERVER, port)],
        ["--max-model-len", "auto", "--scheduling-policy", "priority"],
        ["--enable-lora", "--max-loras", str(ADAPTERS_AT_ONCE)],
        *model_flags(model, rank=rank, tool_template=tool_template),
    ]
    command = " \\\n  ".join(shlex.join(group) for group in groups)
    return f"{RUNTIME_LORA_VARIABLE} {command}"


def listens_on_every_interface(url: str) -> bool:
    """Tell whether the command for a server at `url` leaves it open to other machines."""
    return urlsplit(url or _LOCAL_SERVER).hostname not in ("127.0.0.1", "localhost")


def _address_flags(url: str, chosen_port: int | None) -> list[str]:
    flags = []
    if not listens_on_every_interface(url):
        flags += ["--host", "127.0.0.1"]

    port = str(chosen_port or urlsplit(url).netloc.rpartition(":")[2])
    if port.isdecimal():
        flags += ["--port", port]
    return flags
