"""Reads and checks a peft adapter that was made elsewhere, without its base model or torch."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open

from learning.errors import RecordError, UserError
from learning.formats.validation import read_as
from learning.limits import MAX_RANK

CONFIG_FILE = "adapter_config.json"
WEIGHTS_FILE = "adapter_model.safetensors"
MAX_CONFIG_BYTES = 1 << 20
MAX_WEIGHTS_BYTES = 8 << 30

_MAX_HEADER_BYTES = 8 << 20
_LONGEST_QUOTE = 150
_FLOAT_TYPES = ("F32", "F16", "BF16")
# A raw state dict has the adapter's name in each key, and transformers may leave out peft's prefix.
_FACTOR_KEY = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])(?:\.default)?\.weight")
_TOKEN_LAYERS = {"lm_head", "embed_tokens"}
_MERGE = "merge it into its base model, and serve that as a new base"
_PICKLE = (
    "The weights are a pickle or a zip file, and a pickle can run code: save them with "
    "save_pretrained(folder, safe_serialization=True)."
)
_UNSUPPORTED_SETTINGS = {
    "use_dora": "is DoRA, which vLLM does not serve",
    "modules_to_save": "replaces whole modules, which vLLM does not serve",
    "trainable_token_indices": "changes some tokens' embeddings, which vLLM does not serve",
    "lora_bias": "has biases, which vLLM does not serve",
    "alora_invocation_tokens": "is an activated LoRA, which vLLM does not serve",
    "layer_replication": "repeats layers, which vLLM does not serve",
    "target_parameters": "changes experts' fused weights, which the trainer does not load",
    "rank_pattern": "has several ranks, and a server is sized for one",
    "alpha_pattern": "has several scales, which some versions of vLLM ignore in silence",
}
# These set only the adapter's first weights. PiSSA, OLoRA, LoftQ and the like change the base too.
_PLAIN_INITIALISATIONS = {"gaussian", "eva", "orthogonal"}
_HARMLESS_OPTIONS = {"use_rslora", "eva_config", "runtime_config"}


class PeftConfig(BaseModel):
    """The settings of a plain LoRA adapter. Which layers it changes is read from its weights."""

    r: int = Field(ge=1)
    lora_alpha: float = Field(gt=0, allow_inf_nan=False)
    use_rslora: bool = False
    base_model_name_or_path: str = Field("", max_length=1000)
    revision: str = Field("", max_length=200)


@dataclass(frozen=True)
class LoraLayer:
    """The two matrices that an adapter adds to one linear layer."""

    down_key: str
    up_key: str
    in_features: int
    out_features: int


def check_folder(folder: Path) -> tuple[PeftConfig, dict[str, LoraLayer]]:
    """Return an adapter's settings and its layers, or say why it cannot be used."""
    try:
        _check_has_files(folder)
        with (folder / CONFIG_FILE).open("rb") as file:
            config = read_config(file.read(MAX_CONFIG_BYTES + 1))
        return config, read_layers(folder / WEIGHTS_FILE, config.r)
    except OSError as error:
        raise UserError(f"Cannot read the adapter in {folder}: {error}.") from error


def _check_has_files(folder: Path) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder: give the one that holds {CONFIG_FILE}.")
    if not (folder / CONFIG_FILE).is_file():
        inner = min(folder.glob(f"*/{CONFIG_FILE}"), default=None)
        advice = f"try {inner.parent}" if inner else "give a folder that peft has saved"
        raise UserError(f"{folder} has no {CONFIG_FILE}: {advice}.")
    if (folder / WEIGHTS_FILE).is_file():
        return
    if (folder / "adapter_model.bin").exists():
        raise UserError(_PICKLE)
    raise UserError(f"{folder} has no {WEIGHTS_FILE}.")


def read_config(data: bytes) -> PeftConfig:
    """Read adapter_config.json, and refuse whatever is more than plain LoRA."""
    if len(data) > MAX_CONFIG_BYTES:
        raise UserError(f"{CONFIG_FILE} is larger than 1 MB, so it is not peft's.")
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{CONFIG_FILE} is not valid JSON: {error}.") from error
    if not isinstance(fields, dict) or "peft_type" not in fields:
        raise UserError(f"{CONFIG_FILE} has no peft_type, so it is not peft's.")

    _check_is_plain_lora(fields)
    try:
        config = read_as(PeftConfig, {name: fields.get(name) for name in PeftConfig.model_fields})
    except RecordError as error:
        raise UserError(f"In {CONFIG_FILE}, {error}") from error
    if config.r > MAX_RANK:
        raise UserError(f"The adapter's rank is {config.r}, and the most is {MAX_RANK}.")
    return config


def _check_is_plain_lora(fields: dict[str, Any]) -> None:
    peft_type = _quoted(fields["peft_type"])
    if peft_type != "LORA":
        raise UserError(f"The adapter's peft_type is '{peft_type}', and only 'LORA' is served.")
    if fields.get("task_type") not in (None, "CAUSAL_LM"):
        raise UserError(f"The adapter is for {_quoted(fields['task_type'])}, and not for chat.")

    for name, cause in _UNSUPPORTED_SETTINGS.items():
        if fields.get(name):
            raise UserError(f"With {name}, the adapter {cause}: {_MERGE}.")
    if fields.get("bias") not in (None, "none"):
        raise UserError(f"With bias, the adapter changes the base model's biases: {_MERGE}.")

    initialisation = fields.get("init_lora_weights")
    if isinstance(initialisation, str) and initialisation.lower() not in _PLAIN_INITIALISATIONS:
        raise UserError(
            f"With init_lora_weights {_quoted(initialisation)}, the adapter expects changed base "
            "weights: save it with peft's path_initial_model_for_weight_conversion."
        )

    # peft names each of its variants so, including those that are newer than this code.
    for name, value in fields.items():
        is_variant = name.startswith("use_") or name.endswith("_config")
        if is_variant and value and name not in _HARMLESS_OPTIONS:
            raise UserError(f"With {_quoted(name)}, the adapter is more than LoRA: {_MERGE}.")


def read_layers(weights_file: Path, rank: int) -> dict[str, LoraLayer]:
    """Return the adapted layers by their names in the base model. Only the header is read."""
    shapes = _read_shapes(weights_file)
    keys_by_layer: dict[str, dict[str, str]] = {}
    for key in shapes:
        if not _TOKEN_LAYERS.isdisjoint(key.split(".")):
            raise UserError(
                f"The adapter changes the embeddings or lm_head ({_quoted(key)}), which the "
                f"trainer does not load: {_MERGE}."
            )
        found = _FACTOR_KEY.fullmatch(key)
        if not found:
            raise UserError(f"The weights hold {_quoted(key)}, which is not a matrix of LoRA's.")
        layer, factor = found.groups()
        if keys_by_layer.setdefault(layer, {}).setdefault(factor, key) != key:
            raise UserError(f"The weights hold lora_{factor} of {_quoted(layer)} twice.")

    if not keys_by_layer:
        raise UserError("The weights are empty: under DeepSpeed or FSDP, gather them to save them.")
    return {name: _layer(name, keys, shapes, rank) for name, keys in keys_by_layer.items()}


def _layer(name: str, keys: dict[str, str], shapes: dict[str, list[int]], rank: int) -> LoraLayer:
    if len(keys) < 2:
        raise UserError(f"The weights hold only one of lora_A and lora_B for {_quoted(name)}.")
    down = shapes[keys["A"]]
    up = shapes[keys["B"]]
    if len(down) != 2 or len(up) != 2 or down[0] != rank or up[1] != rank:
        raise UserError(
            f"The matrices of {_quoted(name)} have the shapes {down[:4]} and {up[:4]}, which do "
            f"not fit the rank {rank} in {CONFIG_FILE}."
        )
    return LoraLayer(keys["A"], keys["B"], in_features=down[1], out_features=up[0])


def _read_shapes(weights_file: Path) -> dict[str, list[int]]:
    _check_is_safetensors(weights_file)
    shapes = {}
    try:
        with safe_open(weights_file, "numpy") as file:
            for key in file.keys():  # noqa: SIM118 (it is not a dictionary)
                tensor = file.get_slice(key)
                if tensor.get_dtype() not in _FLOAT_TYPES:
                    raise UserError(
                        f"{_quoted(key)} has the type {tensor.get_dtype()}: save the adapter in "
                        "float32, float16 or bfloat16."
                    )
                shapes[key] = tensor.get_shape()
    except SafetensorError as error:
        raise UserError(f"The weights are broken or cut off ({_quoted(error)}).") from error
    return shapes


def _check_is_safetensors(weights_file: Path) -> None:
    """Name what people send in a safetensors file's place, and refuse one that is too large."""
    if weights_file.stat().st_size > MAX_WEIGHTS_BYTES:
        raise UserError(f"The weights are larger than {MAX_WEIGHTS_BYTES >> 30} GB.")
    with weights_file.open("rb") as file:
        start = file.read(64)

    # The format begins with its header's length in eight bytes, and then that JSON object.
    header_bytes = int.from_bytes(start[:8], "little")
    if start[8:9] == b"{" and header_bytes <= _MAX_HEADER_BYTES:
        return
    if start.startswith(b"version https://git-lfs"):
        raise UserError("The weights are only a Git LFS pointer: run `git lfs pull`.")
    if start.startswith((b"PK", b"\x80")):
        raise UserError(_PICKLE)
    raise UserError(f"The weights are not an adapter's safetensors file: send {WEIGHTS_FILE}.")


def _quoted(value: object) -> str:
    """Return a short and printable form of something from the files."""
    return ascii(str(value)[:_LONGEST_QUOTE])[1:-1]
