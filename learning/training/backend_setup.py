"""Loads a run's base model, and starts the backend that its settings ask for."""

from dataclasses import replace
from pathlib import Path

import torch

from learning.backends.protocol import Backend, MemorySettings
from learning.backends.selection import local_backend
from learning.backends.sharded.backend import ShardedBackend
from learning.models import lora
from learning.models.policy import Policy, load_policy, load_weightless_policy
from learning.training.config import TrainingConfig


def load_policy_for(name: str, config: TrainingConfig) -> Policy:
    """Load the base model, without its weights if several ranks will each load their own."""
    if config.ranks > 1:
        return load_weightless_policy(name)
    return load_policy(name, four_bit=config.four_bit)


def with_adapter(policy: Policy, parent: Path | None, config: TrainingConfig) -> Policy:
    """Return the policy with an adapter to train: the one in the folder `parent`, or a new one."""
    torch.manual_seed(config.seed)
    if parent:
        model = lora.load_adapter(policy.model, parent, trainable=True)
    else:
        model = lora.new_adapter(policy.model, config.rank)
    return replace(policy, model=model)


def backend_for(policy: Policy, config: TrainingConfig) -> Backend:
    """Start a backend for a policy that already has the adapter to train."""
    settings = MemorySettings(
        token_budget=config.token_budget,
        reuse_gigabytes=config.reuse_gigabytes,
        gradient_checkpointing=config.gradient_checkpointing,
    )
    if config.ranks > 1:
        return ShardedBackend(policy, settings, config.ranks, four_bit=config.four_bit)
    return local_backend(policy.model, settings)
