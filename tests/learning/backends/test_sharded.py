"""Two ranks under torchrun and FSDP2, on the CPU."""

from contextlib import closing

import psutil
import pytest
import torch
from safetensors.torch import load_file

from learning.backends.protocol import MemorySettings
from learning.backends.sharded.backend import ShardedBackend
from learning.errors import UserError
from learning.models import lora
from learning.models.policy import load_weightless_policy
from learning.training.backend_setup import with_adapter
from learning.training.config import TrainingConfig
from tests import tiny
from tests.families import save_family
from tests.learning.backends.reference import (
    assert_same_gradients,
    assert_same_logprobs,
    branching_examples,
    reference_model,
    sampled_examples,
)

SETTINGS = {"steps": 3, "tasks_per_step": 5, "group_size": 256, "max_new_tokens": 2, "rate": 3e-3}
SETTINGS |= {"warm_start_epochs": 1, "kl_weight": 0.1, "unwatched": ["collapse"]}


def ranks_of(backend):
    return psutil.Process(backend.group.torchrun.pid).children()


def distance(first, second):
    first, second = (load_file(folder / "adapter_model.safetensors") for folder in (first, second))
    return sum((first[name] - second[name]).square().sum() for name in first).sqrt()


@pytest.mark.slow
def test_two_ranks_give_one_ranks_update_though_one_is_killed_and_end_cleanly(tiny_model, tmp_path):
    tasks = tiny.tasks(15)
    groups = []

    def kill_a_rank(stage, step, *_):
        groups.append(two.backend.group)
        if (stage, step) == ("grpo", 1):
            ranks_of(two.backend)[1].kill()

    (tmp_path / "one").mkdir()
    (tmp_path / "two").mkdir()
    options = SETTINGS | {"examples": tiny.examples(tasks)}
    alone = tiny.trainer(tiny_model, tasks, **options).run(tmp_path / "one")
    two = tiny.trainer(tiny_model, tasks, ranks=2, report=kill_a_rank, **options)
    shared = two.run(tmp_path / "two")

    assert distance(alone.adapter, shared.adapter) < 1e-3 * distance(
        alone.adapter, alone.warm_start
    )
    assert shared.summary.backend == "transformers on 2 ranks"
    killed, restarted = dict.fromkeys(groups)
    assert killed.torchrun.returncode != 0
    assert restarted.torchrun.returncode == 0
    assert not restarted.folder.exists()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3_5_moe", "gemma4", "lfm2"])
def test_ranks_with_unequal_shares_give_the_plain_pass_results(family, tmp_path, monkeypatch):
    # On a CPU with AVX512-BF16, importing bitsandbytes would ask the model hub for a kernel.
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    name = save_family(tmp_path / "model", family)
    policy = with_adapter(load_weightless_policy(name, torch.float32), None, TrainingConfig())
    for weight in lora.trainable_weights(policy.model).values():
        weight.data.normal_(std=0.02)
    adapter = lora.export(policy.model, lora.snapshot(policy.model), tmp_path / "adapter")
    reference = reference_model(name, adapter)
    examples = branching_examples()
    ranks = min(torch.cuda.device_count() or 2, 2)

    settings = MemorySettings(token_budget=100, gradient_checkpointing=True)
    with closing(ShardedBackend(policy, settings, ranks)) as backend:
        assert_same_logprobs(torch.cat(backend.logprobs(examples)), reference, examples)
        assert_same_gradients(backend, reference, examples)
        # One rank then has nothing to do.
        assert_same_gradients(backend, reference, examples[:1])
        replies, sampled = sampled_examples(backend, [own.prompt for own in examples[:3]])
        assert_same_logprobs(sampled, reference, replies)
        if not torch.cuda.is_available():
            processes = [psutil.Process(backend.group.torchrun.pid), *ranks_of(backend)]
            sockets = [own for process in processes for own in process.net_connections()]
            assert {own.laddr.ip for own in sockets} == {"127.0.0.1"}


@pytest.mark.slow
def test_ranks_that_cannot_load_the_model_end_the_run_with_the_cause(tmp_path):
    name = save_family(tmp_path, "llama")
    policy = with_adapter(load_weightless_policy(name), None, TrainingConfig())
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match="Could not download or read the model"):
        ShardedBackend(policy, MemorySettings(), ranks=2)
    assert not [
        own for own in psutil.Process().children() if "torch.distributed.run" in own.cmdline()
    ]
