"""The GPU's decoding kernel in Triton's interpreter, so that a machine with no GPU checks it."""

import pytest
import torch

from learning.backends.block_attention import AttentionSettings, BlockAttention, TreeLayout
from learning.backends.general.state_pool import StatePool
from learning.hardware import best_device
from learning.sampling.prefix_tree import PrefixTree
from tests.families import save_family
from tests.learning.backends.reference import (
    assert_same_logprobs,
    backend_and_reference,
    branching_examples,
    sampled_examples,
)

pytest.importorskip("triton", reason="Triton is published only for Linux.")

from learning.backends.general import kernels
from learning.backends.general.cuda_pass import CudaPass


@pytest.fixture(autouse=True)
def few_programs(monkeypatch):
    """The interpreter runs a kernel's programs one after another."""
    if not torch.cuda.is_available():
        monkeypatch.setattr(kernels, "_PROGRAMS", 8)


class EagerSteps:
    def run(self, step, inputs, layout):
        step(*inputs)


@pytest.mark.parametrize(
    ("heads", "key_heads", "width", "softcap", "has_sinks"),
    [(4, 1, 32, None, False), (7, 1, 24, 0.5, True), (2, 2, 256, None, True)],
)
def test_the_kernel_equals_plain_attention(heads, key_heads, width, softcap, has_sinks):
    tree = PrefixTree()
    ends = sorted({tree.add(example.inputs) for example in branching_examples()})
    places = TreeLayout.of(tree)
    torch.manual_seed(0)
    query = torch.randn(len(ends), heads, width)
    keys, values = torch.randn(2, len(tree), key_heads, width)
    settings = AttentionSettings(0.1, None, softcap, torch.randn(heads) if has_sinks else None)
    nodes = torch.tensor(ends).numpy()
    expected = BlockAttention(places, nodes, query)(query, keys, values, settings)

    device = best_device()
    own = places.first[nodes, None]
    visible = torch.tensor((places.first <= own) & (own < places.last), device=device)
    lists = kernels.KeyLists.of(visible, kernels.queries_per_block(query, keys))
    settings = settings._replace(sinks=settings.sinks.to(device) if has_sinks else None)
    actual = kernels.attend(query.to(device), keys.to(device), values.to(device), lists, settings)
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5"])
def test_padded_steps_give_the_plain_pass_logprobs(family, tmp_path):
    backend, reference = backend_and_reference(save_family(tmp_path / "model", family), tmp_path)

    def start_pass(tree, for_gradient):
        states = StatePool(tree, best_device(), 8) if family == "qwen3_5" else None
        forward = CudaPass(backend.model, tree, states, recorder=None)
        forward._graphs = EagerSteps()
        return forward

    backend.start_pass = start_pass
    prompts = [example.prompt for example in branching_examples(system_tokens=14)[:2]]
    examples, sampled = sampled_examples(backend, prompts, max_tokens=4)
    assert_same_logprobs(sampled, reference, examples)
