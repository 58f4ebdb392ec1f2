"""Finds out whether a model gives the same results on a prefix tree as on plain sequences."""

import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor

from learning.backends.block_attention import BlockAttention, Places, Scoring
from learning.backends.footprint import recurrent_mixers
from learning.backends.general.attention import IMPLEMENTATION, run_decoder
from learning.backends.general.recurrent import (
    Recurrence,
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
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}
_PROMPT = tuple(range(2, 10))
_EXAMPLES = [TokenisedExample(_PROMPT, (*range(start, start + 6),)) for start in (3, 5, 7)]


def runs_as_a_tree(model: Any) -> bool:
    """Where it does, the model is left set up for trees. Otherwise it is left as it was."""
    decoder = model.get_decoder()
    config = decoder.config
    if config._attn_implementation == IMPLEMENTATION:
        return True
    known_layers = _LAYER_TYPES | ({"linear_attention"} if recurrent_mixers(model) else set())
    if not known_layers.issuperset(getattr(config, "layer_types", None) or ()):
        return False
    if any(kind in str(getattr(config, "rope_parameters", "")) for kind in _LENGTH_DEPENDENT_ROPE):
        return False

    usual = config._attn_implementation
    run_mixers_by_segment(model)
    with torch.no_grad():
        # Only the eager implementation applies Gemma 2's soft cap.
        config._attn_implementation = "eager"
        expected = _plain_logits(model)
        config._attn_implementation = IMPLEMENTATION
        try:
            errors = (_tree_logits(model) - expected).norm(dim=1) / expected.norm(dim=1)
            # The median, since rounding can send a token to another expert.
            fits = bool(errors.median() <= _TOLERANCE.get(model.dtype, 0.1))
        except torch.OutOfMemoryError:
            raise
        except Exception:  # Model code that cannot run so fails in ways of its own.
            logger.info("%s cannot run as a prefix tree", config.model_type, exc_info=True)
            fits = False
    if not fits:
        config._attn_implementation = usual
    return fits


def _plain_logits(model: Any) -> Tensor:
    ids = torch.tensor([example.inputs for example in _EXAMPLES], device=model.device)
    logits: Tensor = model(input_ids=ids, use_cache=False).logits
    return logits[:, len(_PROMPT) - 1 :].flatten(0, 1).float()


def _tree_logits(model: Any) -> Tensor:
    decoder = model.get_decoder()
    head = LmHead.of(model)
    tree = PackedTree.of(_EXAMPLES, share_prompts)
    nodes = np.arange(len(tree))
    blocks = BlockAttention(Places(nodes, tree.ends, tree.depths), nodes, head.weight)
    windows = []

    def attention(query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> Tensor:
        windows.append(scoring.window)
        return blocks(query, key, value, scoring)

    tokens, depths = to_device([tree.tokens, tree.depths], model.device)
    recurrence = Recurrence.for_gradient(tree, model.device) if recurrent_mixers(model) else None
    hidden = run_decoder(decoder, tokens, depths, attention, recurrence)
    # These sequences are too short to show a window that a layer keeps to itself.
    if not windows or set(windows) != _expected_windows(decoder.config):
        raise ValueError(f"Its layers attend with these windows: {windows}")
    return head.logits(hidden[tree.predictors]).float()


def _expected_windows(config: Any) -> set[int | None]:
    window = getattr(config, "sliding_window", None)
    if kinds := getattr(config, "layer_types", None):
        attending = _LAYER_TYPES.intersection(kinds)
        return {window if kind == "sliding_attention" else None for kind in attending}
    return {window}
