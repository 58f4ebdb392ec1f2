"""Estimates from a model's shape how much memory a token takes. It needs no weights."""

from dataclasses import dataclass
from typing import Any, Self

from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer

# Layers that are not compiled also keep their norms' float32 copies and their activations' inputs.
_EAGER_FACTOR = 1.7
# The float32 tensors, each as wide as the values, that transformers' own delta rule keeps.
_DELTA_RULE_TENSORS = 24
_FLOAT32_BYTES = 4
# In hidden sizes. It is the least that a layer is taken to keep, since not all is `nn.Linear`.
_MIN_LAYER_WIDTH = 16
# In layers. The backward pass needs this much more, to work in.
_WORKING_LAYERS = 2


@dataclass(frozen=True)
class Footprint:
    """The memory that a model takes beyond its weights. All sizes are in bytes."""

    layers: int
    layer_activations: float
    """What one layer keeps of a token for the gradient."""
    layer_input: int
    """What it keeps with gradient checkpointing."""
    cache: int
    """A token's keys and values in all layers, and its last hidden state."""
    recurrent_state: int
    """One sequence's state in all layers of linear attention."""

    @classmethod
    def of(cls, model: Any, itemsize: int, *, compiled: bool) -> Self:
        """Estimate it for numbers of `itemsize` bytes. The model may be on the meta device."""
        config = model.config.get_text_config()
        layers = decoder_layers(model)
        layer_count = len(layers) or config.num_hidden_layers
        layer_modules = [module for layer in layers for module in layer.modules()]

        width = _linear_widths(model)
        for module in layer_modules:
            width += _expert_widths(module, config)
        width = max(width, _MIN_LAYER_WIDTH * config.hidden_size * layer_count)
        activations: float = width * itemsize
        if not compiled:
            activations *= _EAGER_FACTOR

        mixers = recurrent_mixers(model)
        value_width = sum(mixer.value_dim for mixer in mixers)
        activations += _FLOAT32_BYTES * _DELTA_RULE_TENSORS * value_width
        state_size = sum(mixer.value_dim * mixer.head_k_dim for mixer in mixers)

        key_width = _key_widths(layer_modules) or config.hidden_size * layer_count
        return cls(
            layers=layer_count,
            layer_activations=activations / layer_count,
            layer_input=config.hidden_size * itemsize,
            cache=(2 * key_width + config.hidden_size) * itemsize,
            recurrent_state=_FLOAT32_BYTES * state_size,
        )

    def activations(self, checkpointed_layers: int) -> float:
        """Return the bytes that one token takes in a gradient pass."""
        whole_layers = self.layers - checkpointed_layers + _WORKING_LAYERS
        return whole_layers * self.layer_activations + checkpointed_layers * self.layer_input


def decoder_layers(model: Any) -> list[Any]:
    """Return the layers of the text decoder, in order."""
    modules = model.get_decoder().modules()
    return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]


def recurrent_mixers(model: Any) -> list[Any]:
    """Return the linear attention modules of Qwen3.5 and Qwen3-Next."""
    modules = model.get_decoder().modules()
    return [module for module in modules if type(module).__name__.endswith("GatedDeltaNet")]


def has_experts(model: Any) -> bool:
    """Tell whether the model is a mixture of experts."""
    modules = model.get_decoder().modules()
    return any(_is_experts(module) for module in modules)


def _is_experts(module: Any) -> bool:
    return type(module).__name__.endswith("Experts")


def _linear_widths(model: Any) -> int:
    """Count the numbers that a token leaves as the inputs and outputs of linear layers."""
    width = 0
    for name, module in model.get_decoder().named_modules():
        if isinstance(module, nn.Linear) and "lora_" not in name:
            width += module.in_features + module.out_features
    return width


def _expert_widths(module: Any, config: Any) -> int:
    """Count the numbers that a token leaves in fused experts, which are no `nn.Linear`."""
    if not _is_experts(module):
        return 0

    width = 0
    for weight in module.parameters(recurse=False):
        # A fused weight is a stack of matrices, with one for each expert.
        if weight.ndim == 3:
            width += sum(weight.shape[1:])
    experts = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", 1)
    return int(experts * width)


def _key_widths(modules: list[Any]) -> int:
    """Count the numbers in a token's keys, over all attention modules."""
    width = 0
    for module in modules:
        if hasattr(module, "o_proj"):
            heads_per_key = getattr(module, "num_key_value_groups", 1)
            width += module.o_proj.in_features // heads_per_key
    return width
