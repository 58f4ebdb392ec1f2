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
_MAX_COMPILATIONS = 128


class LayerRunner:
    """Takes over the `forward` of each of a model's decoder layers."""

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
        if self.compiled and not hasattr(layer, "linear_attn"):
            call = partial(_call_compiled, layer)
        else:
            call = partial(_call, layer)
        if not torch.is_grad_enabled():
            return call(*args, **kwargs)

        if args and args[0].is_leaf:
            # The first layer then has the same compiled graph as the others.
            args[0].requires_grad_()
        if position < self.checkpointed:
            return checkpoint(call, *args, use_reentrant=False, preserve_rng_state=False, **kwargs)
        return call(*args, **kwargs)


def _skip_hub_routing(layer: Any) -> None:
    """Remove the wrapper that routes calls to kernels from the hub, which are never on here.

    The wrapper keeps a global variable, whose changes make the compiler do each layer's work twice.
    """
    for module in layer.modules():
        forward = type(module).forward
        if hasattr(module, "_kernel_funcs") and hasattr(forward, "__wrapped__"):
            module.forward = MethodType(forward.__wrapped__, module)


def _call(layer: Any, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _call_compiled(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """Run the compiled graph that all layers of this kind share, for any number of tokens."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    tokens = tensors[0].shape[1]
    for tensor in tensors:
        if tensor.shape[:2] == (1, tokens):
            torch._dynamo.maybe_mark_dynamic(tensor, 1)

    # Gemma 4's later layers take the keys and values of earlier ones: [1, heads, tokens, width].
    shared_states = dict(kwargs.get("shared_kv_states") or {})
    for tensor in tree_leaves(shared_states):
        torch._dynamo.maybe_mark_dynamic(tensor, 2)

    return compile_once(_call)(layer, *args, **kwargs)


@cache
def compile_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the compiled form of a function, which is the same object at each call."""
    limits = torch._dynamo.config
    limits.recompile_limit = max(limits.recompile_limit, _MAX_COMPILATIONS)
    # Only marked sizes vary. A head's width differs between layers too, but kernels need it fixed.
    return torch.compile(function, dynamic=False)
