import shlex

import pytest

from learning.clients.vllm.parsers import Parsers, parsers_for, parsers_of_template
from learning.clients.vllm.serve_command import serve_command
from tests import templates

WITHOUT_TOOLS = Parsers("hermes", needs_tool_template=True)
MODELS = {
    "qwen3": ("Qwen/Qwen3-8B", Parsers("hermes", "qwen3")),
    "qwen3_instruct_2507": ("Qwen/Qwen3-4B-Instruct-2507", Parsers("hermes")),
    "qwen3_5_think": ("Qwen/Qwen3.5-9B", Parsers("qwen3_coder", "qwen3")),
    "qwen3_5_nothink": ("Qwen/Qwen3.5-2B", Parsers("qwen3_coder", "qwen3")),
    "qwen3_6": ("Qwen/Qwen3.6-35B-A3B", Parsers("qwen3_coder", "qwen3")),
    "nemotron_3_nano": ("nvidia/NVIDIA-Nemotron-3-Nano", Parsers("qwen3_coder", "nemotron_v3")),
    "glm4moe": ("zai-org/GLM-4.5-Air", Parsers("glm45", "glm45")),
    "gemma3": ("google/gemma-3-12b-it", WITHOUT_TOOLS),
    "diffusion_gemma": ("google/gemma-4-E4B-it", Parsers("gemma4", "gemma4")),
    "gptoss": ("openai/gpt-oss-20b", Parsers("openai", "openai_gptoss")),
    "llama3_1": ("meta-llama/Llama-3.1-8B-Instruct", Parsers("llama3_json")),
    "phi3_5": ("microsoft/Phi-3.5-mini-instruct", WITHOUT_TOOLS),
}


@pytest.mark.parametrize("family", templates.REAL_FAMILIES)
def test_a_models_name_and_its_template_give_the_same_parsers(family):
    name, parsers = MODELS[family]
    assert parsers_for(name) == parsers_of_template(templates.template_of(family), name) == parsers
    assert parsers.needs_tool_template == bool(templates.chat_for(family).tool_template)


def test_a_folders_template_overrules_its_name(tmp_path):
    folder = tmp_path / "gemma-3"
    folder.mkdir()
    (folder / "chat_template.jinja").write_text(templates.template_of("qwen3"))
    assert parsers_for(str(folder)) == Parsers("hermes", "qwen3")


@pytest.mark.parametrize("name", ["someone/unknown", "a" * 5000, "/", "a\0b", "../.."])
def test_an_unknown_model_gets_no_parsers(name):
    assert parsers_for(name) == Parsers()


def test_the_command_has_all_that_the_model_needs():
    assert serve_command("Qwen/Qwen3-8B", url="http://vllm:8000/v1", rank=24) == (
        "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1 vllm serve Qwen/Qwen3-8B --port 8000 \\\n"
        "  --max-model-len auto --scheduling-policy priority \\\n"
        "  --enable-lora --max-loras 3 \\\n"
        "  --max-lora-rank 32 \\\n"
        "  --enable-auto-tool-choice --tool-call-parser hermes \\\n"
        "  --reasoning-parser qwen3"
    )


def test_a_name_is_one_word_for_the_shell():
    assert shlex.split(serve_command("my model; $(date)"))[3] == "my model; $(date)"
