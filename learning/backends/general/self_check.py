"""Finds out whether a model gives the same results on a prefix tree as on plain sequences."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import AttentionSettings, BlockAttention, TreeLayout
from learning.backends.footprint import recurrent_mixers
from learning.backends.general.attention import IMPLEMENTATION, run_decoder
from learning.backends.general.recurrent import (
    RecurrencePlan,
    run_mixers_by_segment,
    share_prompts,
)
from learning.backends.lm_head import LmHead
from learning.backends.packing import PackedTree
from learning.backends.protocol import TokenisedExample
from learning.hardware import to_device

logger = logging.getLogger(__name__)

_LAYER_TYPES = {"full_attention", "sliding_attention"}
# Their encoding of a position depends on the length of the longest sequence.
_LENGTH_DEPENDENT_ROPE = ("dynamic", "longrope")
_FLOAT32_TOLERANCE = 1e-3
_BFLOAT16_TOLERANCE = 0.1
_PROMPT = tuple(range(2, 10))
_EXAMPLES = [TokenisedExample(_PROMPT, tuple(range(start, start + 6))) for start in (3, 5, 7)]


def runs_as_a_tree(model: Any) -> bool:
    """Tell whether the model runs as a prefix tree, and if so leave it set up for trees.

    Otherwise it is left as it was.
    """
    config = model.get_decoder().config
    if config._attn_implementation == IMPLEMENTATION:
        return True
    if not _has_known_layers(model, config) or _has_length_dependent_rope(config):
        return False

    original_implementation = config._attn_implementation
    run_mixers_by_segment(model)
    with torch.no_grad():
        # Only the eager implementation applies Gemma 2's soft cap.
        config._attn_implementation = "eager"
        expected = _plain_logits(model)
        config._attn_implementation = IMPLEMENTATION
        matches = _tree_matches(model, expected)

    if not matches:
        config._attn_implementation = original_implementation
    return matches


def _has_known_layers(model: Any, config: Any) -> bool:
    known_types = set(_LAYER_TYPES)
    if recurrent_mixers(model):
        known_types.add("linear_attention")
    layer_types = getattr(config, "layer_types", None) or ()
    return known_types.issuperset(layer_types)


def _has_length_dependent_rope(config: Any) -> bool:
    # Some models nest these parameters by the type of layer, so their text is searched.
    parameters = str(getattr(config, "rope_parameters", ""))
    return any(kind in parameters for kind in _LENGTH_DEPENDENT_ROPE)


def _tree_matches(model: Any, expected: Tensor) -> bool:
    """Tell whether the tree's logits equal `expected`, [reply tokens, vocabulary]."""
    tolerance = _FLOAT32_TOLERANCE if model.dtype == torch.float32 else _BFLOAT16_TOLERANCE
    try:
        difference = _tree_logits(model) - expected
        errors = difference.norm(dim=1) / expected.norm(dim=1)
        # The median, since rounding can send a token to another expert.
        return bool(errors.median() <= tolerance)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # Model code that cannot run as a tree fails in ways of its own.
        model_type = model.get_decoder().config.model_type
        logger.info("%s cannot run as a prefix tree", model_type, exc_info=True)
        return False


def _plain_logits(model: Any) -> Tensor:
    ids = torch.tensor([example.inputs for example in _EXAMPLES], device=model.device)
    logits: Tensor = model(input_ids=ids, use_cache=False).logits
    return logits[:, len(_PROMPT) - 1 :].flatten(0, 1).float()


def _tree_logits(model: Any) -> Tensor:
    decoder = model.get_decoder()
    head = LmHead.of(model)
    tree = PackedTree.of(_EXAMPLES, share_prompts)
    nodes = np.arange(len(tree))
    layout = TreeLayout(first=nodes, last=tree.ends, depths=tree.depths)
    blocks = BlockAttention(layout, nodes, head.weight)
    windows = []

    def attention(query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
        windows.append(settings.window)
        return blocks(query, key, value, settings)

    tokens, depths = to_device([tree.tokens, tree.depths], model.device)
    recurrence = None
    if recurrent_mixers(model):
        recurrence = RecurrencePlan.for_gradient(tree, model.device)
    hidden = run_decoder(decoder, tokens, depths, attention, recurrence)

    # These sequences are too short to show a window that a layer keeps to itself.
    if not windows or set(windows) != _expected_windows(decoder.config):
        raise ValueError(f"Its layers attend with these windows: {windows}")
    return head.logits(hidden[tree.predictors]).float()


def _expected_windows(config: Any) -> set[int | None]:
    """Return the windows that the config gives its layers. None is full attention."""
    window = getattr(config, "sliding_window", None)
    layer_types = getattr(config, "layer_types", None)
    if not layer_types:
        return {window}

    windows: set[int | None] = set()
    if "full_attention" in layer_types:
        windows.add(None)
    if "sliding_attention" in layer_types:
        windows.add(window)
    return windows
