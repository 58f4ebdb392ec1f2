"""The general backend goes on, with the same results, after the faults that it can mend."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch._dynamo.exc import TorchDynamoException

from learning.backends import layers
from learning.backends.general import cached_pass
from learning.backends.selection import local_backend
from learning.errors import UserError
from learning.models.policy import load_policy
from learning.sampling.prefix_tree import PrefixTree
from tests.families import save_family
from tests.learning.backends.reference import (
    assert_same_gradients,
    assert_same_logprobs,
    backend_and_reference,
    branching_examples,
    sampled_examples,
)


@pytest.fixture
def models(tmp_path):
    return backend_and_reference(save_family(tmp_path / "model", "gemma3"), tmp_path)


def run_out_of_memory_above(tokens, backend):
    def check(_, inputs):
        if inputs[0].shape[1] > tokens:
            raise torch.OutOfMemoryError

    backend.model.get_decoder().norm.register_forward_pre_hook(check)


def test_a_gradient_that_runs_out_of_memory_is_computed_in_smaller_passes(models):
    backend, reference = models
    run_out_of_memory_above(170, backend)
    assert_same_gradients(backend, reference, branching_examples())
    assert backend.token_budget == 64


def test_a_sequence_that_never_fits_is_a_clear_error(models):
    backend, _ = models
    run_out_of_memory_above(20, backend)
    with pytest.raises(UserError, match="Memory ran out even for one reply at a time"):
        backend.logprobs(branching_examples())


def test_a_cache_that_runs_out_of_memory_is_split_among_smaller_trees(models, monkeypatch):
    backend, reference = models
    grow_rows = cached_pass.grow_rows

    def grow_rows_within_a_limit(rows, capacity):
        if capacity > 512:
            raise torch.OutOfMemoryError
        return grow_rows(rows, capacity)

    monkeypatch.setattr(cached_pass, "grow_rows", grow_rows_within_a_limit)
    prompts = [(own,) * 100 for own in range(2, 10)]
    examples, sampled = sampled_examples(backend, prompts)
    assert {example.prompt for example in examples} == set(prompts)
    assert_same_logprobs(sampled, reference, examples)
    assert backend.token_budget < 1024


def test_layers_that_do_not_compile_run_as_they_are(models, monkeypatch, caplog):
    def refuse(*_, **__):
        raise TorchDynamoException("It cannot be compiled.")

    backend, reference = models
    monkeypatch.setattr(layers, "_call_compiled", refuse)
    backend._layers.compiled = True
    assert_same_gradients(backend, reference, branching_examples())
    assert "goes on without compiled layers" in caplog.text


def test_lora_on_experts_stops_compilation_even_if_it_is_loaded_later(tmp_path):
    base = load_policy(save_family(tmp_path / "model", "qwen3_moe"), torch.float32).model
    backend = local_backend(base)
    backend._layers.compiled = True
    backend.start_pass(PrefixTree())

    model = get_peft_model(base, LoraConfig(target_modules=["q_proj"]))
    backend.start_pass(PrefixTree())
    assert backend._layers.compiled

    on_experts = LoraConfig(target_modules=[], target_parameters=["mlp.experts.down_proj"])
    model.add_adapter("experts", on_experts)
    backend.start_pass(PrefixTree())
    assert not backend._layers.compiled
