"""Estimates from a model's shape how much memory a token takes. It needs no weights."""

from dataclasses import dataclass
from typing import Any, Self

from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer

# Layers that are not compiled also keep their norms' float32 copies and their activations' inputs.
_EAGER_FACTOR = 1.7
# The float32 tensors, each as wide as the values, that transformers' own delta rule keeps.
_DELTA_RULE_TENSORS = 24


@dataclass(frozen=True)
class Footprint:
    """All sizes are in bytes."""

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
        config = model.config.get_text_config()
        layers = decoder_layers(model)
        count = len(layers) or config.num_hidden_layers
        modules = [named for layer in layers for named in layer.named_modules()]
        linear = {
            name: module
            for name, module in model.get_decoder().named_modules()
            if isinstance(module, nn.Linear) and "lora_" not in name
        }
        widths = sum(layer.in_features + layer.out_features for layer in linear.values())
        widths += sum(_expert_widths(module, config) for _, module in modules)
        activations = max(widths, 16 * config.hidden_size * count) * itemsize
        activations *= 1 if compiled else _EAGER_FACTOR

        mixers = recurrent_mixers(model)
        activations += sum(4 * _DELTA_RULE_TENSORS * mixer.value_dim for mixer in mixers)
        keys = sum(
            module.o_proj.in_features // getattr(module, "num_key_value_groups", 1)
            for _, module in modules
            if hasattr(module, "o_proj")
        )
        return cls(
            layers=count,
            layer_activations=activations / count,
            layer_input=config.hidden_size * itemsize,
            cache=(2 * (keys or config.hidden_size * count) + config.hidden_size) * itemsize,
            recurrent_state=sum(4 * mixer.value_dim * mixer.head_k_dim for mixer in mixers),
        )

    def activations(self, checkpointed_layers: int) -> float:
        """Return a token's share of a gradient pass, with two layers' worth of room to work in."""
        whole = self.layers - checkpointed_layers + 2
        return whole * self.layer_activations + checkpointed_layers * self.layer_input


def decoder_layers(model: Any) -> list[Any]:
    modules = model.get_decoder().modules()
    return [module for module in modules if isinstance(module, GradientCheckpointingLayer)]


def recurrent_mixers(model: Any) -> list[Any]:
    """Find the linear attention of Qwen3.5 and Qwen3-Next."""
    modules = model.get_decoder().modules()
    return [module for module in modules if type(module).__name__.endswith("GatedDeltaNet")]


def has_experts(model: Any) -> bool:
    return any(map(_is_experts, model.get_decoder().modules()))


def _is_experts(module: Any) -> bool:
    return type(module).__name__.endswith("Experts")


def _expert_widths(module: Any, config: Any) -> int:
    """Count the numbers that a token leaves in fused experts, which are no `nn.Linear`."""
    if not _is_experts(module):
        return 0
    fused = [weight for weight in module.parameters(recurse=False) if weight.ndim == 3]
    chosen = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", 1)
    return int(chosen * sum(sum(weight.shape[1:]) for weight in fused))
