"""Loads a run's base model, and starts the backend that its settings ask for."""

from dataclasses import replace
from pathlib import Path

import torch

from learning.backends.protocol import Backend, MemorySettings
from learning.backends.selection import local_backend
from learning.backends.sharded.backend import ShardedBackend
from learning.models import lora
from learning.models.policy import Policy, load_policy, load_policy_outline
from learning.training.config import TrainingConfig


def load_policy_for(name: str, config: TrainingConfig) -> Policy:
    """With several ranks, they load the weights, and this process needs none."""
    if config.ranks > 1:
        return load_policy_outline(name)
    return load_policy(name, four_bit=config.four_bit)


def with_adapter(policy: Policy, parent: Path | None, config: TrainingConfig) -> Policy:
    torch.manual_seed(config.seed)
    if parent:
        return replace(policy, model=lora.load_adapter(policy.model, parent, trainable=True))
    return replace(policy, model=lora.new_adapter(policy.model, config.rank))


def memory_settings(config: TrainingConfig) -> MemorySettings:
    return MemorySettings(
        config.token_budget, config.reuse_gigabytes, config.gradient_checkpointing
    )


def backend_for(policy: Policy, config: TrainingConfig) -> Backend:
    """`policy` has the adapter that is to be trained."""
    settings = memory_settings(config)
    if config.ranks > 1:
        return ShardedBackend(policy, settings, config.ranks, four_bit=config.four_bit)
    return local_backend(policy.model, settings)
