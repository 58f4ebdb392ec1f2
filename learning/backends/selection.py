"""Chooses the fastest backend that is right for a model."""

from typing import Any

from learning.backends.general.backend import GeneralBackend
from learning.backends.general.self_check import runs_as_a_tree
from learning.backends.llama.backend import LlamaBackend
from learning.backends.llama.decoder import is_llama_like
from learning.backends.local import LocalBackend
from learning.backends.plain import PlainBackend
from learning.backends.protocol import MemorySettings
from learning.models.quantisation import is_quantised


def local_backend(
    model: Any, settings: MemorySettings | None = None, *, sharded: bool = False
) -> LocalBackend:
    """Return a backend for the model. It takes the model over: nothing else may call it."""
    settings = settings or MemorySettings()
    has_plain_weights = not (sharded or is_quantised(model))
    if model.device.type == "cpu" and has_plain_weights and is_llama_like(model.config):
        return LlamaBackend(model, settings)
    if runs_as_a_tree(model):
        return GeneralBackend(model, settings, sharded=sharded)
    return PlainBackend(model, settings)
