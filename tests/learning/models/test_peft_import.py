import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from learning.errors import UserError
from learning.models import lora
from learning.models.peft_files import CONFIG_FILE, WEIGHTS_FILE, check_folder
from learning.models.peft_import import convert_adapter
from learning.models.policy import load_policy
from tests.families import save_family

TOKENS = torch.tensor([[3, 4, 5, 6, 7]])
QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
DOWN = f"{QUERY}.lora_A.weight"
UP = f"{QUERY}.lora_B.weight"


def save_with_peft(base, folder, **settings):
    """Save an adapter as its owner would, and return its logits."""
    config = LoraConfig(r=4, task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    model = get_peft_model(load_policy(base, torch.float32).model, config).eval()
    model.save_pretrained(folder)
    return model(TOKENS).logits


@pytest.fixture(scope="module")
def saved(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("peft")
    save_with_peft(tiny_model, folder, target_modules=["q_proj"])
    return folder


@pytest.fixture
def source(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "source")


def change_weights(folder, change):
    weights = {key: weight.clone() for key, weight in load_file(folder / WEIGHTS_FILE).items()}
    save_file(change(weights), folder / WEIGHTS_FILE)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"target_modules": "all-linear", "lora_alpha": 6.5, "lora_dropout": 0.1}),
        ("llama", {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]}),
        ("qwen3", {"target_modules": r".*\.(q|v)_proj", "use_rslora": True}),
        ("qwen3_moe", {"target_modules": ["q_proj", "o_proj"]}),
        ("qwen3_5", {"target_modules": ["in_proj_qkv", "q_proj"]}),
        ("gemma3", {"target_modules": r".*language_model.*\.q_proj"}),
    ],
)
def test_a_converted_adapter_gives_the_same_logits_and_the_trainers_keys(
    tmp_path, family, settings
):
    base = save_family(tmp_path / "base", family)
    expected = save_with_peft(base, tmp_path / "source", **settings)
    convert_adapter(tmp_path / "source", tmp_path / "converted", base)

    policy = load_policy(base, torch.float32)
    assert not torch.allclose(policy.model(TOKENS).logits, expected, atol=1e-3)
    model = lora.load_adapter(policy.model, tmp_path / "converted", trainable=True)
    torch.testing.assert_close(model(TOKENS).logits, expected)

    exported = lora.export(model, lora.snapshot(model), tmp_path / "exported")
    converted = load_file(tmp_path / "converted" / WEIGHTS_FILE)
    assert converted.keys() == load_file(exported / WEIGHTS_FILE).keys()


def test_a_raw_state_dict_in_bfloat16_gets_pefts_keys(tiny_model, source, saved, tmp_path):
    def as_raw(weights):
        return {
            key.removeprefix("base_model.model.").replace(".weight", ".default.weight"): (
                weight.bfloat16()
            )
            for key, weight in weights.items()
        }

    change_weights(source, as_raw)
    convert_adapter(source, tmp_path / "converted", tiny_model)
    converted = load_file(tmp_path / "converted" / WEIGHTS_FILE)
    assert converted[UP].equal(load_file(saved / WEIGHTS_FILE)[UP].bfloat16())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"use_dora": True}, "With use_dora, the adapter is DoRA"),
        ({"modules_to_save": ["lm_head"]}, "replaces whole modules"),
        ({"bias": "all"}, "changes the base model's biases"),
        ({"rank_pattern": {"q_proj": 2}}, "has several ranks"),
        ({"alpha_pattern": {"q_proj": 2}}, "has several scales"),
        ({"init_lora_weights": "pissa_niter_4"}, "expects changed base weights"),
        ({"use_something_new": True}, "With use_something_new, the adapter is more than LoRA"),
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"task_type": "SEQ_CLS"}, "is for SEQ_CLS"),
        ({"r": 512}, "rank is 512, and the most is 256"),
        ({"r": 8}, "do not fit the rank 8"),
        ({"r": 4.5}, "r: this must be a whole number"),
        ({"lora_alpha": 0}, "lora_alpha: this must be greater than 0"),
    ],
)
def test_a_setting_that_cannot_be_served_is_refused_with_its_cause(source, settings, cause):
    config = json.loads((source / CONFIG_FILE).read_text())
    (source / CONFIG_FILE).write_text(json.dumps(config | settings))
    with pytest.raises(UserError, match=cause):
        check_folder(source)


def renamed(old, new):
    return lambda weights: {key.replace(old, new): weight for key, weight in weights.items()}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda weights: {}, "The weights are empty"),
        (lambda weights: {DOWN: weights[DOWN]}, "only one of lora_A and lora_B"),
        (lambda weights: weights | {DOWN: torch.zeros(0)}, r"shapes \[0\] and"),
        (lambda weights: weights | {DOWN: weights[DOWN].to(torch.int8)}, "has the type I8"),
        (lambda weights: weights | {f"{QUERY}.weight": torch.ones(2)}, "not a matrix of LoRA's"),
        (lambda weights: weights | {DOWN: torch.ones(4, 7)}, "for another base model"),
        (lambda weights: weights | {UP: weights[UP] * torch.nan}, "NaN or infinity"),
        (lambda weights: {DOWN: weights[DOWN], UP: weights[UP] * 0}, "so it does nothing"),
        (renamed("model.layers.0.self_attn.q_proj", "lm_head"), "the embeddings or lm_head"),
        (renamed("layers.1.", "layers.9."), r"layers.9.self_attn.q_proj, which .* does not have"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tiny_model, source, tmp_path, change, cause):
    change_weights(source, change)
    with pytest.raises(UserError, match=cause):
        convert_adapter(source, tmp_path / "converted", tiny_model)


def test_an_adapter_of_a_vision_tower_is_refused(tmp_path):
    base = save_family(tmp_path / "base", "gemma3")
    save_with_peft(base, tmp_path / "source", target_modules=["q_proj"])
    with pytest.raises(UserError, match="changes .*vision_tower"):
        convert_adapter(tmp_path / "source", tmp_path / "converted", base)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (WEIGHTS_FILE, lambda data: data[:-1], "broken or cut off"),
        (WEIGHTS_FILE, lambda data: b"", "not an adapter's safetensors file"),
        (WEIGHTS_FILE, lambda data: b"PK\x03\x04" + bytes(60), "a pickle can run code"),
        (WEIGHTS_FILE, lambda data: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (CONFIG_FILE, lambda data: data[:-2], "is not valid JSON"),
        (CONFIG_FILE, lambda data: b"[" * 100_000, "is not valid JSON"),
        (CONFIG_FILE, lambda data: b'{"model_type": "llama"}', "has no peft_type"),
    ],
)
def test_another_kind_of_file_is_named(source, name, change, cause):
    (source / name).write_bytes(change((source / name).read_bytes()))
    with pytest.raises(UserError, match=cause):
        check_folder(source)


def test_the_wrong_folder_says_where_to_look(source):
    with pytest.raises(UserError, match=f"try {source}"):
        check_folder(source.parent)
    (source / WEIGHTS_FILE).rename(source / "adapter_model.bin")
    with pytest.raises(UserError, match="safe_serialization=True"):
        check_folder(source)
