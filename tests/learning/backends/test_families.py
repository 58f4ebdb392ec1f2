"""Every family gives transformers' own results. With a GPU, these tests run on it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from learning.backends.lm_head import LmHead
from learning.backends.protocol import TokenisedExample
from learning.sampling.generation import Generation
from learning.sampling.tree_sampler import TreeSampler
from tests import tiny
from tests.families import FAMILIES, OTHERS, save_family
from tests.learning.backends.reference import (
    assert_same_gradients,
    assert_same_logprobs,
    backend_and_reference,
    branching_examples,
    examples_of,
    sampled_examples,
)

PLAIN = ("qwen2", "lfm2", "mamba2")
WITH_EXPERTS = ("qwen3_moe", "qwen3_5_moe", "gpt_oss", "mixtral")
TREE_FAMILIES = [family for family in FAMILIES | OTHERS if family not in PLAIN]


@pytest.fixture(scope="module", params=FAMILIES | OTHERS)
def family(request):
    return request.param


@pytest.fixture(scope="module")
def checkpoint(family, tmp_path_factory):
    return save_family(tmp_path_factory.mktemp(family), family)


def test_logprobs_and_gradients_equal_the_plain_pass(family, checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    assert (backend.name == "plain") == (family in PLAIN)
    examples = branching_examples(system_tokens=150)
    assert_same_logprobs(torch.cat(backend.logprobs(examples)), reference, examples)
    assert_same_gradients(backend, reference, examples)


def test_checkpointed_small_passes_give_the_same_gradients(checkpoint, tmp_path):
    settings = {"token_budget": 100, "gradient_checkpointing": True}
    backend, reference = backend_and_reference(checkpoint, tmp_path, **settings)
    assert_same_gradients(backend, reference, branching_examples())


def test_sampled_logprobs_equal_the_plain_pass(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    prompts = [example.prompt for example in branching_examples()[:8]]
    examples, sampled = sampled_examples(backend, prompts, max_tokens=20)
    assert_same_logprobs(sampled, reference, examples)


def test_requests_may_join_midway_and_extend_earlier_replies(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    sampler = TreeSampler(backend, frozenset())
    rng = np.random.default_rng(0)
    prompts = [example.prompt for example in branching_examples()[:4]]
    generations = [Generation(prompt, 5, 2, rng=rng) for prompt in [*prompts, prompts[0][:9]]]
    for generation in generations:
        sampler.start(generation)
        sampler.step()
    while sampler.busy:
        sampler.step()
    later = [
        Generation(own.prompt + own.rollouts[0].tokens + (4, 5), 3, rng=rng) for own in generations
    ]
    for generation in later:
        sampler.start(generation)
    while sampler.busy:
        sampler.step()
    examples, sampled = examples_of(generations + later)
    assert_same_logprobs(sampled, reference, examples)


def test_a_prompt_longer_than_one_pass_is_shared(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    rng = np.random.default_rng(0)
    system = rng.integers(2, 20, 500).tolist()
    prompts = [(*system, *rng.integers(2, 20, 300).tolist()) for _ in range(3)]
    examples, sampled = sampled_examples(backend, prompts, max_tokens=3, count=1)
    assert_same_logprobs(sampled, reference, examples)


def test_sampling_computes_each_token_once(checkpoint, tmp_path):
    backend, _ = backend_and_reference(checkpoint, tmp_path)
    counts = []
    embeddings = backend.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: counts.append(inputs[0].numel()))
    prompts = [(*[3] * 200, own) for own in range(4, 8)]
    examples, _ = sampled_examples(backend, prompts, max_tokens=10, count=4, stop_tokens=())
    prompt_tokens = 204
    # A step is padded to 8 rows on some CPUs, and to 16 on a GPU.
    assert sum(counts) <= prompt_tokens + 10 * 16
    assert sum(len(example.reply) for example in examples) >= 40


def test_grpo_raises_a_reward(checkpoint, tmp_path):
    rewards = []
    tasks = [tiny.with_reference(task, "fruit") for task in tiny.tasks(8)]
    tiny.trainer(
        checkpoint,
        tasks,
        report=lambda stage, step, steps, metrics, _: rewards.append(metrics.reward),
        steps=12,
        tasks_per_step=2,
        group_size=256,
        max_new_tokens=1,
        demote_cut_off=False,
        rate=3e-3,
        unwatched=["collapse", "jump"],
    ).run(tmp_path)
    assert rewards[1] < 0.2
    assert rewards[-1] > 0.5


def test_long_rope_samples_as_transformers_does_past_its_original_length(tmp_path):
    factors = {"short_factor": [1.0] * 16, "long_factor": [4.0] * 16}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "original_max_position_embeddings": 12}
    settings = {"rope_parameters": rope | factors, "original_max_position_embeddings": 12}
    checkpoint = save_family(tmp_path / "model", "phi3", **settings)
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    [example], sampled = sampled_examples(backend, [(*range(2, 12),)], count=1, stop_tokens=())
    one_by_one = [
        TokenisedExample(example.prompt + example.reply[:position], (token,))
        for position, token in enumerate(example.reply)
    ]
    assert_same_logprobs(sampled, reference, one_by_one)


def test_a_model_that_scales_its_logits_in_its_own_way_keeps_that_way(tmp_path, monkeypatch):
    checkpoint = save_family(tmp_path / "model", "granite")
    head_of = LmHead.of
    monkeypatch.setattr(LmHead, "of", lambda model: replace(head_of(model), scale=1))
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    assert backend.name == "plain"
    assert_same_gradients(backend, reference, branching_examples())


@pytest.mark.cuda
def test_the_wide_heads_of_gemma_4_fit_the_kernels(tmp_path):
    widths = {"head_dim": 256, "global_head_dim": 512}
    layers = {"num_hidden_layers": 2, "num_kv_shared_layers": 0}
    layers["layer_types"] = ["sliding_attention", "full_attention"]
    checkpoint = save_family(tmp_path / "model", "gemma4", **widths, **layers)
    backend, reference = backend_and_reference(checkpoint, tmp_path, torch.bfloat16)
    examples = branching_examples()
    assert_same_gradients(backend, reference, examples, tolerance=0.8)
    examples, sampled = sampled_examples(backend, [example.prompt for example in examples[:4]])
    assert_same_logprobs(sampled, reference, examples, tolerance=0.8)


@pytest.mark.cuda
@pytest.mark.parametrize("name", TREE_FAMILIES)
def test_compiled_bfloat16_stays_close_to_float32(name, tmp_path, caplog):
    # A token that rounding sends to another expert would hide the size of the rounding itself.
    every_expert = {"num_experts_per_tok": 4} if name in WITH_EXPERTS else {}
    checkpoint = save_family(tmp_path / "model", name, **every_expert)
    backend, reference = backend_and_reference(checkpoint, tmp_path, torch.bfloat16)
    # Gemma 4 does not scale its attention down, and transformers' own bfloat16 is as far off.
    tolerance = 0.5 if name == "gemma4" else 0.1
    for system_tokens, checkpointing in ((150, False), (600, True)):
        backend.budget.checkpointing = checkpointing
        examples = branching_examples(system_tokens)
        assert_same_gradients(backend, reference, examples, tolerance)
        prompts = [example.prompt for example in examples[:8]]
        examples, sampled = sampled_examples(backend, prompts, max_tokens=20)
        assert_same_logprobs(sampled, reference, examples, 1.5 * tolerance)
    assert "goes on without" not in caplog.text
