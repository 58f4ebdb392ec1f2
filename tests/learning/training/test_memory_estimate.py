import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from learning.training.config import TrainingConfig
from learning.training.memory_estimate import memory_shortfall, needed_bytes

with torch.device("meta"):
    EIGHT_BILLION = AutoModelForCausalLM.from_config(
        LlamaConfig(vocab_size=128256, intermediate_size=14336, num_key_value_heads=8)
    )


def test_it_says_which_share_of_the_gpu_vllm_may_take():
    needed, weights = needed_bytes(EIGHT_BILLION, TrainingConfig(), itemsize=2)
    assert weights == pytest.approx(16.06e9, rel=0.01)
    assert weights < needed < 1.6 * weights
    assert memory_shortfall(needed, weights, free=40e9, total=80e9) == ""
    assert "--gpu-memory-utilization 0.70" in memory_shortfall(
        needed, weights, free=8e9, total=80e9
    )
    assert "cannot share this GPU" in memory_shortfall(needed, weights, free=2e9, total=24e9)


def test_long_prompts_are_checkpointed_by_default_and_so_fit():
    long = TrainingConfig(max_prompt_tokens=20_000)
    unchecked = long.model_copy(update={"gradient_checkpointing": False})
    assert needed_bytes(EIGHT_BILLION, long, itemsize=2)[0] < 36e9
    assert needed_bytes(EIGHT_BILLION, unchecked, itemsize=2)[0] > 60e9
