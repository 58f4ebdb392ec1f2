"""How a base model's weights are held: whole, in four bits, or unpacked from a checkpoint's own."""

from importlib.util import find_spec
from typing import Any

import torch
from transformers import BitsAndBytesConfig, FineGrainedFP8Config, Mxfp4Config

from learning.errors import UserError

# Their kernels have no gradient, so the trainer unpacks them. vLLM can still serve them packed.
_UNPACKED = {"mxfp4": Mxfp4Config, "fp8": FineGrainedFP8Config}
_BITSANDBYTES = "bitsandbytes"


def stored_quantisation(config: Any) -> str:
    """Return the method by which the checkpoint is quantised, or an empty string."""
    stored = getattr(config, "quantization_config", None)
    if not stored:
        stored = getattr(config.get_text_config(), "quantization_config", None)
    if not stored:
        return ""
    return str(stored.get("quant_method", _BITSANDBYTES))


def check_quantisation(name: str, config: Any, *, four_bit: bool = False) -> None:
    """Raise a UserError if the model cannot be trained as it is quantised, or as is asked."""
    method = stored_quantisation(config)
    if method not in ("", _BITSANDBYTES, *_UNPACKED):
        raise UserError(
            f"{name} is quantised with {method}, which cannot be trained here. Choose the model "
            "that it was made from, and set four_bit if memory is short."
        )
    if four_bit and method in _UNPACKED:
        raise UserError(f"{name} is already quantised with {method}: turn four_bit off.")
    if (four_bit or method == _BITSANDBYTES) and not find_spec(_BITSANDBYTES):
        raise UserError(
            "Quantised weights need bitsandbytes on the worker: pip install 'tracewheel[four-bit]'."
        )


def uses_bitsandbytes(config: Any, *, four_bit: bool) -> bool:
    """Tell whether bitsandbytes is to hold the weights once they are loaded."""
    return four_bit or stored_quantisation(config) == _BITSANDBYTES


def loading_options(config: Any, dtype: torch.dtype, *, four_bit: bool) -> dict[str, Any]:
    """Return what `from_pretrained` needs for a checkpoint that has passed the check."""
    method = stored_quantisation(config)
    if method in _UNPACKED:
        return {"quantization_config": _UNPACKED[method](dequantize=True)}
    if four_bit and not method:
        settings = BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=dtype,
            bnb_4bit_use_double_quant=True,
        )
        return {"quantization_config": settings}
    return {}


def keep_differentiable(model: Any) -> None:
    """Stop bitsandbytes from repacking four-bit weights, as it does on a CPU with AVX512-BF16.

    The repacked form is for inference alone: the gradients that pass through it are wrong.
    """
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False


def is_quantised(model: Any) -> bool:
    """Tell whether bitsandbytes holds a loaded model's weights."""
    return any(getattr(model, flag, False) for flag in ("is_loaded_in_4bit", "is_loaded_in_8bit"))
