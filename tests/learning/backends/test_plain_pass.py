"""The plain backend's sampler shares prefixes and batches replies, with unchanged results."""

import pytest
import torch
from transformers import Cache

from learning.backends.plain_pass import CacheSupport, find_cache_support
from learning.backends.protocol import TokenisedExample
from learning.sampling.prefix_tree import PrefixTree
from tests.families import save_family
from tests.learning.backends.reference import (
    assert_same_logprobs,
    backend_and_reference,
    sampled_examples,
)

SYSTEM = tuple(range(2, 20)) * 3
PROMPTS = [(*SYSTEM, 4, 5, 6), (*SYSTEM, 7, 8, 9, 10, 11)]


@pytest.fixture(scope="module", params=["qwen2", "mamba2", "lfm2"])
def checkpoint(request, tmp_path_factory):
    """An attention model, a recurrent one, and one with both kinds of layer."""
    return save_family(tmp_path_factory.mktemp(request.param), request.param)


def record_input_shapes(backend):
    shapes = []
    embeddings = backend.model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, inputs, __: shapes.append(tuple(inputs[0].shape)))
    return shapes


def count_tokens(shapes):
    return sum(rows * length for rows, length in shapes)


def count_distinct_tokens(examples):
    tree = PrefixTree()
    for example in examples:
        tree.add(example.inputs)
    return len(tree)


def test_each_token_runs_once_and_a_group_is_decoded_as_a_batch(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    assert backend.name == "plain"
    shapes = record_input_shapes(backend)

    examples, sampled = sampled_examples(backend, PROMPTS, max_tokens=6, count=8, stop_tokens=())

    assert len(examples) > 4
    assert count_tokens(shapes) == count_distinct_tokens(examples)
    # The system prompt, the two prompts' ends, and five steps for each group.
    assert len(shapes) == 1 + 2 + 2 * 5
    assert_same_logprobs(sampled, reference, examples)


def test_replies_that_end_leave_their_batch(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    shapes = record_input_shapes(backend)

    examples, sampled = sampled_examples(backend, PROMPTS, count=8, stop_tokens=range(8))

    assert len({len(example.reply) for example in examples}) > 1
    assert count_tokens(shapes) == count_distinct_tokens(examples)
    assert_same_logprobs(sampled, reference, examples)


def test_a_group_too_large_for_one_batch_runs_its_prompt_once_for_each_part(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    shapes = record_input_shapes(backend)

    examples, sampled = sampled_examples(backend, [SYSTEM], max_tokens=8, count=64, stop_tokens=())

    prompt_runs = sum(rows for rows, length in shapes if length >= len(SYSTEM))
    assert len(examples) > 32
    assert prompt_runs <= 1 + 64 // 16
    assert_same_logprobs(sampled, reference, examples)


def test_a_prompt_that_begins_another_keeps_its_own_cache(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    examples, sampled = sampled_examples(backend, [SYSTEM, (*SYSTEM, 4), *PROMPTS])
    assert_same_logprobs(sampled, reference, examples)


def test_a_cache_that_cannot_be_batched_is_copied_for_each_reply(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(Cache, "reorder_cache", lambda *_: None)
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    shapes = record_input_shapes(backend)

    examples, sampled = sampled_examples(backend, PROMPTS)

    assert {rows for rows, _ in shapes} == {1}
    assert count_tokens(shapes) == count_distinct_tokens(examples)
    assert_same_logprobs(sampled, reference, examples)


def test_a_cache_that_takes_one_token_at_a_time_runs_each_prompt_whole(checkpoint, tmp_path):
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    backend._cache_support = CacheSupport(batches=True, chunks=False)
    shapes = record_input_shapes(backend)

    examples, sampled = sampled_examples(backend, PROMPTS)

    assert count_tokens(shapes) == count_distinct_tokens(examples) + len(SYSTEM)
    assert_same_logprobs(sampled, reference, examples)


def test_long_rope_does_not_reuse_a_short_prefix_for_a_long_prompt(tmp_path):
    length = {"original_max_position_embeddings": 12}
    factors = {"short_factor": [1.0] * 16, "long_factor": [4.0] * 16}
    rope = {"rope_type": "longrope", "rope_theta": 1e4} | length | factors
    checkpoint = save_family(tmp_path / "model", "phi3", rope_parameters=rope, **length)
    backend, reference = backend_and_reference(checkpoint, tmp_path)
    prompts = [SYSTEM[:10], SYSTEM[:12], SYSTEM[:16], (*SYSTEM[:14], 3, 3), (*SYSTEM[:8], *[3] * 8)]

    examples, sampled = sampled_examples(backend, prompts, stop_tokens=())

    one_by_one = [
        TokenisedExample(example.prompt + example.reply[:position], (token,))
        for example in examples
        for position, token in enumerate(example.reply)
    ]
    assert_same_logprobs(sampled, reference, one_by_one)


@pytest.mark.parametrize(("family", "chunks"), [("qwen2", True), ("mamba2", False)])
def test_in_bfloat16_a_recurrent_model_runs_each_prompt_whole(tmp_path, family, chunks):
    checkpoint = save_family(tmp_path / "model", family)
    backend, _ = backend_and_reference(checkpoint, tmp_path, torch.bfloat16)
    assert find_cache_support(backend.model).chunks is chunks
