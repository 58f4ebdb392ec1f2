"""A short list of base models, with the least GPU memory that each needs.

The figures are estimates from each model's shape, and a test works them out again.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecommendedModel:
    name: str
    about: str
    serving_gigabytes: int
    """Its weights, a cache of 32,768 tokens, and 3 GB for vLLM itself."""
    training_gigabytes: int
    """On one GPU, at rank 8, with sequences of 8,192 tokens."""
    four_bit_gigabytes: int | None
    """None for a model of experts, which bitsandbytes leaves whole."""


RECOMMENDED = (
    RecommendedModel("Qwen/Qwen3-4B-Instruct-2507", "Small, with no thinking", 17, 16, 12),
    RecommendedModel("Qwen/Qwen3-8B", "The one to start with. It can think", 25, 26, 18),
    RecommendedModel("Qwen/Qwen3.5-9B", "Linear attention, for long prompts", 23, 33, 24),
    RecommendedModel("meta-llama/Llama-3.1-8B-Instruct", "No parallel tool calls", 24, 26, 18),
    RecommendedModel("google/gemma-3-12b-it", "Not trained on a format for tools", 40, 35, 21),
    RecommendedModel("openai/gpt-oss-20b", "Experts. It always thinks", 19, 50, None),
    RecommendedModel("Qwen/Qwen3-30B-A3B-Instruct-2507", "Experts, with no thinking", 68, 70, None),
)
