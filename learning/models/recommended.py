"""A short list of base models, with the least GPU memory that each needs.

The sizes are estimates from each model's shape, and a test works them out again.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class RecommendedModel:
    """A base model, and the GPU memory that it needs for each use."""

    name: str
    about: str
    serving_gigabytes: int
    """To serve it: its weights, a cache of 32,768 tokens, and 3 GB for vLLM itself."""
    training_gigabytes: int
    """To train it on one GPU, at rank 8, with sequences of 8,192 tokens."""
    four_bit_gigabytes: int | None
    """To train it in four bits. None for a model of experts, which bitsandbytes leaves whole."""


RECOMMENDED = (
    RecommendedModel(
        name="Qwen/Qwen3-4B-Instruct-2507",
        about="Small, with no thinking",
        serving_gigabytes=17,
        training_gigabytes=16,
        four_bit_gigabytes=12,
    ),
    RecommendedModel(
        name="Qwen/Qwen3-8B",
        about="The one to start with. It can think",
        serving_gigabytes=25,
        training_gigabytes=26,
        four_bit_gigabytes=18,
    ),
    RecommendedModel(
        name="Qwen/Qwen3.5-9B",
        about="Linear attention, for long prompts",
        serving_gigabytes=23,
        training_gigabytes=33,
        four_bit_gigabytes=24,
    ),
    RecommendedModel(
        name="meta-llama/Llama-3.1-8B-Instruct",
        about="No parallel tool calls",
        serving_gigabytes=24,
        training_gigabytes=26,
        four_bit_gigabytes=18,
    ),
    RecommendedModel(
        name="google/gemma-3-12b-it",
        about="Not trained on a format for tools",
        serving_gigabytes=40,
        training_gigabytes=35,
        four_bit_gigabytes=21,
    ),
    RecommendedModel(
        name="openai/gpt-oss-20b",
        about="Experts. It always thinks",
        serving_gigabytes=19,
        training_gigabytes=50,
        four_bit_gigabytes=None,
    ),
    RecommendedModel(
        name="Qwen/Qwen3-30B-A3B-Instruct-2507",
        about="Experts, with no thinking",
        serving_gigabytes=68,
        training_gigabytes=70,
        four_bit_gigabytes=None,
    ),
)
