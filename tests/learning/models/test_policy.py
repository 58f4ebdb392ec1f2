from pathlib import Path

import pytest
import torch

from learning.models.policy import load_base_info, load_policy
from tests import tiny
from tests.learning.models import checkpoints


@pytest.mark.parametrize(
    ("save", "context_length"),
    [
        (tiny.save_tiny_model, 512),
        (checkpoints.save_qwen3_5, 3000),
        (checkpoints.save_gemma3, 3000),
    ],
)
def test_a_base_is_described_without_its_weights(save, context_length, tmp_path):
    name = save(tmp_path)
    policy = load_policy(name, torch.float32)
    Path(name, "model.safetensors").unlink()
    Path(name, "generation_config.json").unlink()

    base = load_base_info(name)
    assert (base.name, base.context_length) == (name, context_length)
    assert policy.context_length == context_length
    assert base.parameters == policy.model.num_parameters()
    assert base.chat.stop_tokens == policy.chat.stop_tokens
