"""Runs a model's decoder layers compiled, or with gradient checkpointing, or both."""

from collections.abc import Callable
from functools import cache, partial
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
        self.checkpointed = 0
        """How many of the first layers keep only their input, and run again for the gradient."""
        for position, layer in enumerate(decoder_layers(model)):
            # Linear attention runs segment by segment, in shapes that never repeat.
            compiles = compiled and not hasattr(layer, "linear_attn")
            call = _call_compiled if compiles else _call
            layer.forward = partial(self._forward, position, partial(call, layer))

    def _forward(self, position: int, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return call(*args, **kwargs)
        if args and args[0].is_leaf:
            # The first layer then has the same compiled graph as the others.
            args[0].requires_grad_()
        if position < self.checkpointed:
            return checkpoint(call, *args, use_reentrant=False, preserve_rng_state=False, **kwargs)
        return call(*args, **kwargs)


def _call(layer: Any, *args: Any, **kwargs: Any) -> Any:
    return type(layer).forward(layer, *args, **kwargs)


def _call_compiled(layer: Any, *args: Any, **kwargs: Any) -> Any:
    """All layers of a kind share one compiled graph, which serves any number of tokens."""
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    tokens = tensors[0].shape[1]
    for tensor in tensors:
        if tensor.shape[:2] == (1, tokens):
            torch._dynamo.maybe_mark_dynamic(tensor, 1)
    return compiled(_call)(layer, *args, **kwargs)


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    limits = torch._dynamo.config
    limits.recompile_limit = max(limits.recompile_limit, _MOST_COMPILATIONS)
    return torch.compile(function)
