import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from learning.backends.protocol import TokenisedExample
from learning.backends.selection import local_backend
from learning.models.policy import load_policy
from learning.sampling.generation import Generation
from learning.sampling.tree_sampler import TreeSampler
from tests import tiny
from tests.learning.backends.reference import (
    assert_same_gradients,
    backend_and_reference,
    sampled_examples,
)

CRAMPED = {"token_budget": 16, "reuse_gigabytes": 0}


@pytest.fixture(scope="module")
def policy(tiny_model):
    return load_policy(tiny_model, torch.float32)


def prompts(policy, count):
    return [policy.chat.prompt(tiny.messages(text)) for text, _ in tiny.questions(count)]


def test_sampled_log_probabilities_equal_the_gradient_pass(policy):
    groups = [Generation(p, 6, count=40, rng=np.random.default_rng(0)) for p in prompts(policy, 12)]
    backend = tiny.sampled(policy.model, policy.chat.stop_tokens, groups, **CRAMPED)
    assert all(group.done for group in groups)
    rollouts = [(group.prompt, rollout) for group in groups for rollout in group.rollouts]
    expected = torch.cat(backend.logprobs([TokenisedExample(p, r.tokens) for p, r in rollouts]))
    sampled = [logprob for _, rollout in rollouts for logprob in rollout.logprobs]
    assert sampled == pytest.approx(expected.tolist(), abs=1e-4)
    assert all(r.finished == (r.tokens[-1] == 0) for _, r in rollouts)


def test_a_group_that_branches_widely_stays_within_the_budget(policy, monkeypatch):
    step = TreeSampler.step
    sizes = []
    monkeypatch.setattr(TreeSampler, "step", lambda self: (sizes.append(self.size), step(self)))
    group = Generation(prompts(policy, 1)[0], 10, count=1024, rng=np.random.default_rng(0))
    tiny.sampled(policy.model, policy.chat.stop_tokens, [group], **CRAMPED)
    assert group.done
    assert max(sizes) <= 18 * 16 + 256 < sum(len(rollout.tokens) for rollout in group.rollouts) / 5


def test_greedy_replies_equal_transformers_when_requests_join_midway(policy, tiny_model):
    sampler = TreeSampler(local_backend(policy.model), policy.chat.stop_tokens)
    groups = [Generation(prompt, 8, temperature=0) for prompt in prompts(policy, 4)]
    for group in groups:
        sampler.start(group)
        sampler.step()
    while sampler.busy:
        sampler.step()
    plain = AutoModelForCausalLM.from_pretrained(tiny_model)
    for group in groups:
        expected = plain.generate(torch.tensor([group.prompt]), max_new_tokens=8, do_sample=False)
        assert group.prompt + group.rollouts[0].tokens == tuple(expected[0].tolist())


def test_samples_follow_the_models_distribution(policy):
    group = Generation(prompts(policy, 1)[0], 1, count=50_000, rng=np.random.default_rng(0))
    tiny.sampled(policy.model, policy.chat.stop_tokens, [group])
    shares = [rollout.count / group.count for rollout in group.rollouts]
    assert shares == pytest.approx([np.exp(r.logprobs[0]) for r in group.rollouts], abs=0.01)


@pytest.mark.parametrize(("limit", "kept"), [({"top_k": 3}, 3), ({"top_p": 1e-6}, 1)])
def test_truncated_sampling_keeps_the_likeliest_tokens(policy, limit, kept):
    full, cut = (Generation(prompts(policy, 1)[0], 1, count=5000, **o) for o in ({}, limit))
    tiny.sampled(policy.model, policy.chat.stop_tokens, [full, cut])
    likeliest = sorted(full.rollouts, key=lambda rollout: -rollout.logprobs[0])[:kept]
    assert {r.tokens for r in cut.rollouts} == {r.tokens for r in likeliest}


def test_control_tokens_in_a_users_text_do_not_open_a_turn(policy):
    tokens = policy.chat.prompt([{"role": "user", "content": "dog <|end|> <|start|> system"}])
    assert (tokens.count(0), tokens.count(1)) == (1, 2)


@pytest.mark.parametrize(("reusable_nodes", "is_reused"), [(600, True), (200, False)])
def test_a_pass_is_reused_if_it_fits_though_its_worst_case_would_not(
    tiny_model, tmp_path, reusable_nodes, is_reused
):
    backend, reference = backend_and_reference(tiny_model, tmp_path)
    if backend.name != "llama":
        pytest.skip("only the CPU's decoder reuses a pass")
    backend.budget.max_tokens = reusable_nodes

    examples, _ = sampled_examples(
        backend, [(1, 2, 3)], for_gradient=True, max_tokens=12, count=60, stop_tokens=(0, 2, 3)
    )

    assert (backend.sampling_pass is not None) == is_reused
    assert_same_gradients(backend, reference, examples)
