import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file

from learning.errors import UserError
from learning.models import lora
from learning.models.policy import load_policy
from tests.families import save_family
from tests.learning.models import checkpoints

TOKENS = torch.tensor([[5, 6, 7, 8]])


def base_model(name):
    return load_policy(name, torch.float32).model


def randomised(model):
    for weight in lora.trainable_weights(model).values():
        weight.data.normal_(std=0.1)
    return model.eval()


def logits(model):
    with torch.no_grad():
        return model(input_ids=TOKENS.to(model.device)).logits


def assert_loads_as_saved(model, name, adapter):
    """Check it as a run's parent, and as the built-in server's second adapter."""
    loaded = lora.load_adapter(base_model(name), adapter, trainable=True)
    torch.testing.assert_close(logits(loaded), logits(model))
    loaded = lora.load_adapter(loaded, adapter, "second")
    loaded.set_adapter("second")
    torch.testing.assert_close(logits(loaded), logits(model))
    assert not torch.allclose(logits(base_model(name)), logits(model))


@pytest.mark.parametrize(
    ("save", "prefix"),
    [
        (checkpoints.save_qwen3_5, "model.language_model.layers."),
        (checkpoints.save_gemma3, "language_model.model.layers."),
        (checkpoints.save_qwen3_moe, "model.layers."),
    ],
)
def test_an_adapters_keys_are_named_as_its_checkpoint_names_them(save, prefix, tmp_path):
    name = save(tmp_path / "model")
    model = randomised(lora.new_adapter(base_model(name), rank=2))
    adapter = lora.export(model, lora.snapshot(model), tmp_path / "adapter")

    adapted = {
        key.removeprefix("base_model.model.").replace("lora_A.", "").replace("lora_B.", "")
        for key in load_file(adapter / "adapter_model.safetensors")
    }
    linear_layers = {
        key
        for key, weight in load_file(f"{name}/model.safetensors").items()
        if key.startswith(prefix) and weight.ndim == 2
    }
    assert adapted == {key for key in linear_layers if "experts" not in key and ".gate." not in key}
    assert_loads_as_saved(model, name, adapter)


@pytest.mark.parametrize("save", [checkpoints.save_qwen3_5, checkpoints.save_gemma3])
def test_an_adapter_with_the_keys_of_the_loaded_model_still_opens(save, tmp_path):
    """Earlier releases saved adapters in this way."""
    name = save(tmp_path / "model")
    config = LoraConfig(r=2, lora_alpha=4, target_modules="all-linear", task_type="CAUSAL_LM")
    model = randomised(get_peft_model(base_model(name), config))
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    assert_loads_as_saved(model, name, tmp_path / "adapter")


def test_gemma_4_is_adapted_neither_in_its_router_nor_in_keys_that_are_values(tmp_path):
    larger = {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "num_kv_shared_layers": 0}
    larger |= {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
    name = save_family(tmp_path / "model", "gemma4", moe_intermediate_size=32, **larger)
    model = randomised(lora.new_adapter(base_model(name), rank=2))
    adapter = lora.export(model, lora.snapshot(model), tmp_path / "adapter")
    keys = load_file(adapter / "adapter_model.safetensors")

    def adapted(layer):
        start = f"base_model.model.model.language_model.layers.{layer}."
        return {key.removeprefix(start).partition(".lora_")[0] for key in keys if start in key}

    in_every_layer = {"self_attn.q_proj", "self_attn.o_proj"}
    in_every_layer |= {"mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"}
    in_every_layer |= {"per_layer_input_gate", "per_layer_projection"}
    assert adapted(0) == in_every_layer | {"self_attn.k_proj", "self_attn.v_proj"}
    assert adapted(1) == in_every_layer
    assert_loads_as_saved(model, name, adapter)


def test_an_adapter_of_the_head_is_refused_and_not_ignored(tiny_model, tmp_path):
    config = LoraConfig(r=2, target_modules=["q_proj", "lm_head"])
    adapted = get_peft_model(load_policy(tiny_model).model, config)
    adapted.save_pretrained(tmp_path, save_embedding_layers=False)
    with pytest.raises(UserError, match="changes lm_head"):
        lora.load_adapter(load_policy(tiny_model).model, tmp_path)
