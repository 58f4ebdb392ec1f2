"""Runs a model's decoder layers compiled, or with gradient checkpointing, or both."""

from collections.abc import Callable
from functools import cache, partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from learning.backends.footprint import decoder_layers

# Each kind of layer is compiled for sampling, for scoring and for the gradient, at each rank.
_MOST_COMPILATIONS = 128


class Layers:
    def __init__(self, model: Any, *, compiled: bool) -> None:
        self.compiled = compiled
        self.checkpointed = 0
        """How many of the first layers keep only their input, and run again for the gradient."""
        for position, layer in enumerate(decoder_layers(model)):
            if compiled:
                _skip_hub_routing(layer)
            layer.forward = partial(self._forward, position, layer)

    def _forward(self, position: int, layer: Any, *args: Any, **kwargs: Any) -> Any:
        # Linear attention runs segment by segment, in shapes that never repeat.
        compiles = self.compiled and not hasattr(layer, "linear_attn")
        call = partial(_call_compiled if compiles else _call, layer)
        if not torch.is_grad_enabled():
            return call(*args, **kwargs)
        if args and args[0].is_leaf:
            # The first layer then has the same compiled graph as the others.
            args[0].requires_grad_()
        if position < self.checkpointed:
            return checkpoint(call, *args, use_reentrant=False, preserve_rng_state=False, **kwargs)
        return call(*args, **kwargs)


def _skip_hub_routing(layer: Any) -> None:
    """A wrapper routes calls to kernels from the hub, which are never turned on here.

    It keeps a global variable, whose changes make the compiler do each layer's work twice.
    """
    for module in layer.modules():
        if hasattr(module, "_kernel_funcs") and hasattr(type(module).forward, "__wrapped__"):
            module.forward = MethodType(type(module).forward.__wrapped__, module)


def _call(layer: Any, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _call_compiled(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """All layers of a kind share one compiled graph, which serves any number of tokens."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    tokens = tensors[0].shape[1]
    for tensor in tensors:
        if tensor.shape[:2] == (1, tokens):
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
    # Gemma 4's later layers take the keys and values of earlier ones: [1, heads, tokens, width].
    for tensor in tree_leaves(dict(kwargs.get("shared_kv_states") or {})):
        torch._dynamo.maybe_mark_dynamic(tensor, 2)
    return compiled(_call)(layer, *args, **kwargs)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    limits = torch._dynamo.config
    limits.recompile_limit = max(limits.recompile_limit, _MOST_COMPILATIONS)
    # Only marked sizes vary. A head's width differs between layers too, but kernels need it fixed.
    return torch.compile(function, dynamic=False)
