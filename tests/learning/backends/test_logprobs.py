"""The hand-written decoder, and how batches are split and packed."""

import random

import numpy as np
import pytest
import torch

from learning.backends.budget import Budget
from learning.backends.footprint import Footprint
from learning.backends.general.flex import BLOCK, visible_blocks
from learning.backends.packing import PackedTree, micro_batches
from learning.backends.protocol import MemorySettings, TokenisedExample
from learning.backends.selection import local_backend
from learning.models.policy import load_policy
from tests import tiny
from tests.learning.backends.reference import (
    assert_same_gradients,
    assert_same_logprobs,
    backend_and_reference,
    branching_examples,
    sampled_examples,
)
from tests.support import SMALL_MODEL

EIGHT_BILLION = Footprint(
    layers=36, layer_activations=150e3, layer_input=8192, cache=156_000, recurrent_state=0
)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("mistral", {"sliding_window": 16}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 16}),
    ],
)
@pytest.mark.parametrize("source", ["products", "inputs", "sampling"])
def test_gradients_equal_those_of_transformers_and_peft(architecture, options, source, tmp_path):
    name = tiny.save_tiny_model(tmp_path / "model", architecture, **options)
    settings = {"gradient_checkpointing": source == "inputs"}
    backend, reference = backend_and_reference(name, tmp_path, **settings)
    examples = branching_examples()
    if source == "sampling":
        prompts = [example.prompt for example in examples[:8]]
        examples, sampled = sampled_examples(backend, prompts, for_gradient=True)
        assert torch.cuda.is_available() or backend.sampling_pass
        assert_same_logprobs(sampled, reference, examples)
        # Only some, as when groups are skipped.
        examples = examples[3:]
    assert_same_logprobs(torch.cat(backend.logprobs(examples)), reference, examples)
    assert_same_gradients(backend, reference, examples)


def test_a_long_shared_prefix_is_computed_in_several_passes(tiny_model, tmp_path):
    rng = random.Random(0)
    prompts = [(3,) * 300 + tuple(rng.choices(range(2, 20), k=200)) for _ in range(5)]
    examples = [
        TokenisedExample(prompt, (token, 4, 5)) for prompt in prompts for token in range(2, 9)
    ]
    assert_same_gradients(*backend_and_reference(tiny_model, tmp_path), examples)


def test_tree_equals_a_plain_pass_on_a_pretrained_model(tmp_path):
    backend, reference = backend_and_reference(SMALL_MODEL, tmp_path)
    examples = branching_examples()[:4]
    assert_same_logprobs(torch.cat(backend.logprobs(examples)), reference, examples, 1e-3)
    assert_same_gradients(backend, reference, examples)


def test_bfloat16_stays_close_to_float32(tiny_model):
    exact, rounded = (
        local_backend(load_policy(tiny_model, dtype).model).logprobs(branching_examples())
        for dtype in (torch.float32, torch.bfloat16)
    )
    torch.testing.assert_close(rounded, exact, atol=0.05, rtol=0)


def test_micro_batches_hold_each_example_once():
    examples = branching_examples()
    parts = list(micro_batches(examples, token_budget=40))
    assert len(parts) > 2
    assert sorted(i for part, _ in parts for i in part) == list(range(len(examples)))
    for part, nodes in parts:
        assert nodes == len(PackedTree.of([examples[position] for position in part]))


@pytest.mark.parametrize(("room", "passes"), [(0, 6), (400, 2), (600, 1)])
def test_prompts_that_begin_alike_share_larger_passes_where_memory_allows(room, passes):
    examples = [TokenisedExample((*range(100), *[own] * 80), (0,)) for own in range(6)]
    budget = Budget.for_cpu(MemorySettings(64, room / 1000), EIGHT_BILLION, node_bytes=1e6)
    tokens = budget.tokens_for([example.prompt for example in examples])
    parts = list(micro_batches(examples, tokens))
    assert len(parts) == passes
    assert {bool(budget.checkpointed_layers(nodes)) for _, nodes in parts} == {not room}


def test_a_prompt_over_the_budget_is_still_shared_by_its_replies():
    examples = [TokenisedExample(tuple(range(100)), (token, 0)) for token in range(5)]
    assert list(micro_batches(examples, token_budget=20)) == [([0, 1, 2, 3, 4], 105)]


@pytest.mark.parametrize("room", [10e9, 40e9])
@pytest.mark.parametrize("nodes", [1000, 8000, 16000])
def test_a_gpu_checkpoints_only_as_many_layers_as_its_free_memory_needs(room, nodes):
    budget = Budget.for_gpu(MemorySettings(), EIGHT_BILLION, room)
    layers = budget.checkpointed_layers(nodes)
    assert nodes * EIGHT_BILLION.activations(layers) <= room
    assert layers == 0 or nodes * EIGHT_BILLION.activations(layers - 1) > 0.99 * room


def test_a_gpus_budget_follows_its_free_memory_unless_the_run_names_one():
    budgets = [Budget.for_gpu(MemorySettings(), EIGHT_BILLION, room) for room in (5e9, 40e9, 1e12)]
    assert [budget.tokens for budget in budgets] == [2048, 7017, 16384]
    named = Budget.for_gpu(MemorySettings(512, gradient_checkpointing=False), EIGHT_BILLION, 40e9)
    assert named.tokens_for([(1,) * 1000]) == 512
    assert named.checkpointed_layers(100_000) == 0


@pytest.mark.parametrize("window", [None, 200])
def test_flex_attention_skips_only_blocks_that_are_unseen(window):
    rng = np.random.default_rng(0)
    prompts = [(*[3] * 400, *rng.integers(2, 20, 300).tolist()) for _ in range(3)]
    replies = [tuple(rng.integers(2, 20, 150).tolist()) for _ in range(2)]
    tree = PackedTree.of(
        [TokenisedExample(prompt, reply) for prompt in prompts for reply in replies]
    )
    tree = tree.padded_to(len(tree) + -len(tree) % BLOCK)
    nodes = np.arange(len(tree))
    visible = (nodes <= nodes[:, None]) & (nodes[:, None] < tree.ends)
    if window:
        visible &= tree.depths[:, None] - tree.depths < window
    blocks = visible.reshape(len(tree) // BLOCK, BLOCK, -1, BLOCK)
    partly, whole = visible_blocks(tree, window)
    assert not (blocks.any((1, 3)) & ~partly & ~whole).any()
    assert (whole == blocks.all((1, 3))).all()
    assert (partly | whole).sum() < 1.3 * blocks.any((1, 3)).sum()
