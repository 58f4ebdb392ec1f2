"""Chooses vLLM's tool and reasoning parsers for a model, without loading it."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from learning.models.files import model_file


@dataclass(frozen=True)
class Parsers:
    """The names of the parsers with which vLLM must read a model's replies."""

    tool: str = ""
    """It is empty where the form of the model's calls is not known."""
    reasoning: str = ""
    needs_tool_template: bool = False
    """The model's own chat template ignores tools."""

    @property
    def tool_flags(self) -> list[str]:
        if not self.tool:
            return []
        return ["--enable-auto-tool-choice", "--tool-call-parser", self.tool]

    @property
    def reasoning_flags(self) -> list[str]:
        if not self.reasoning:
            return []
        return ["--reasoning-parser", self.reasoning]


_WITHOUT_TOOLS = Parsers("hermes", needs_tool_template=True)
_BY_NAME = {
    r"gpt-oss": Parsers("openai", "openai_gptoss"),
    r"qwen3\.[56]": Parsers("qwen3_coder", "qwen3"),
    r"qwen3-coder": Parsers("qwen3_coder"),
    r"qwen3.*instruct|qwen2\.5": Parsers("hermes"),
    r"qwen3": Parsers("hermes", "qwen3"),
    r"nemotron-3": Parsers("qwen3_coder", "nemotron_v3"),
    r"glm-4\.[56]": Parsers("glm45", "glm45"),
    r"gemma-4": Parsers("gemma4", "gemma4"),
    r"gemma-[23]|phi-3|smollm2": _WITHOUT_TOOLS,
    r"llama-3\.[123]": Parsers("llama3_json"),
    r"magistral|ministral.*reasoning": Parsers("mistral", "mistral"),
    r"^(mistral-(small|nemo|large|7b-instruct-v0\.3)|ministral)": Parsers("mistral"),
}
"""The first pattern that matches a model's name gives its parsers."""


def parsers_for(model: str) -> Parsers:
    """Choose by the model's chat template if that is on this machine, and else by its name."""
    if template := _template_on_disk(model):
        return parsers_of_template(template, model)

    name = model.rstrip("/").split("/")[-1].lower()
    for pattern, parsers in _BY_NAME.items():
        if re.search(pattern, name):
            return parsers
    return Parsers()


def parsers_of_template(template: str, model: str = "") -> Parsers:
    """Choose by the markers that a chat template writes."""
    if "<|channel|>" in template:
        return Parsers("openai", "openai_gptoss")
    if "<|tool_call>" in template:
        return Parsers("gemma4", "gemma4")
    if "<arg_key>" in template:
        return Parsers("glm45", "glm45")
    if "[TOOL_CALLS]" in template:
        return Parsers("mistral", "mistral" if "[THINK]" in template else "")

    reasoning = _think_block_parser(template, model)
    if "<function=" in template:
        return Parsers("qwen3_coder", reasoning)
    if "tool_calls" not in template:
        return Parsers("hermes", reasoning, needs_tool_template=True)
    if "<tool_call>" in template:
        return Parsers("hermes", reasoning)
    if "<|start_header_id|>" in template:
        return Parsers("llama3_json", reasoning)
    return Parsers(reasoning=reasoning)


def _think_block_parser(template: str, model: str) -> str:
    """Return the reasoning parser of a model that writes `<think>` blocks, or an empty string."""
    # A model that never thinks may still have a template that reads earlier turns' reasoning.
    _, _, reply_opening = template.rpartition("add_generation_prompt")
    if "<think>" not in reply_opening:
        return ""
    if "nemotron" in model.lower():
        return "nemotron_v3"
    return "qwen3"


def _template_on_disk(model: str) -> str:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if file := model_file(model, "chat_template.jinja"):
            return file.read_text("utf-8")
        if file := model_file(model, "tokenizer_config.json"):
            config = json.loads(file.read_bytes())
            return str(config["chat_template"] or "")
    return ""
