import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

from learning.models import lora
from learning.models.policy import load_policy
from learning.sampling.constraints import OneOf
from learning.sampling.decoding import generation_for
from learning.sampling.generation import Branch, Generation
from learning.sampling.next_token import draw_tokens
from learning.sampling.vllm import ServerSampler
from learning.types import Reply, RequestSettings
from tests import tiny


@pytest.fixture(scope="module")
def policy(tiny_model):
    return load_policy(tiny_model, torch.float32)


def generation(policy, settings, **options):
    prompt = policy.chat.prompt(tiny.messages("dog"))
    options = {"max_tokens": 12, "rng": np.random.default_rng(0)} | options
    return generation_for(policy.chat, prompt, settings, **options)


def rollouts(policy, settings, **options):
    made = generation(policy, settings, **options)
    tiny.sampled(policy.model, policy.chat.stop_tokens, [made])
    return made.rollouts


def test_rollouts_are_unfiltered_whatever_the_request_says(policy):
    settings = RequestSettings(temperature=0.2, top_k=2, min_p=0.5, repetition_penalty=2)
    assert generation(policy, settings).is_filtered
    assert not generation(policy, settings.for_rollouts()).is_filtered
    assert not generation(policy, RequestSettings()).is_filtered


def test_min_p_keeps_the_tokens_near_the_likeliest(policy):
    every = rollouts(policy, RequestSettings(), max_tokens=1, count=5000)
    least = max(rollout.logprobs[0] for rollout in every) + np.log(0.3)
    kept = rollouts(policy, RequestSettings(min_p=0.3), max_tokens=1, count=5000)
    expected = {rollout.tokens for rollout in every if rollout.logprobs[0] >= least}
    assert {rollout.tokens for rollout in kept} == expected
    assert 1 < len(kept) < len(every)


def test_the_repetition_penalty_equals_that_of_transformers(policy, tiny_model):
    settings = RequestSettings(repetition_penalty=3).for_evaluation()
    [rollout] = rollouts(policy, settings)
    prompt = generation(policy, settings).prompt
    expected = AutoModelForCausalLM.from_pretrained(tiny_model).generate(
        torch.tensor([prompt]), max_new_tokens=12, do_sample=False, repetition_penalty=3.0
    )
    assert prompt + rollout.tokens == tuple(expected[0].tolist())
    assert [rollout] != rollouts(policy, RequestSettings().for_evaluation())


@pytest.mark.parametrize(
    ("penalty", "token"),
    [({}, 0), ({"presence_penalty": 0.6}, 0), ({"frequency_penalty": 0.6}, 1)]
    + [({"presence_penalty": 1.5}, 1)],
)
def test_presence_counts_a_replys_token_once_and_frequency_each_time(penalty, token):
    branch = Branch(Generation((1, 1, 1), 9, temperature=0, **penalty), 1, tokens=[0, 0])
    [(_, drawn, _, _)] = draw_tokens([branch], torch.tensor([[2.0, 1.0, 0.0]]))
    assert drawn == token


def test_sampling_ends_at_a_stop_string(policy):
    settings = RequestSettings(stop=["ar to"])
    made = generation(policy, settings)
    made.constraint = OneOf([policy.chat.encode("apple pear today again <|end|>")])
    tiny.sampled(policy.model, policy.chat.stop_tokens, [made])
    [rollout] = made.rollouts
    assert (policy.chat.text(rollout.tokens), rollout.finished) == ("apple pear today", True)
    assert policy.chat.parse(made.prompt, rollout.tokens, [], settings) == Reply("apple pe")


def test_a_server_gets_the_stop_strings_and_no_constraint(tiny_model, inference_url, tmp_path):
    policy = load_policy(tiny_model, torch.float32)
    made = generation(policy, RequestSettings(stop=["e"]), count=20, max_tokens=40)
    made.constraint = OneOf([(5, 0)])
    model = lora.new_adapter(policy.model, rank=2)
    sampler = ServerSampler(tiny.server(inference_url, tmp_path), model, policy.chat.stop_tokens)
    with sampler.session() as sample:
        sample([made])
    assert made.constraint is None
    assert len(made.rollouts) > 1
    for rollout in made.rollouts:
        assert rollout.finished
        assert "e" not in policy.chat.text(rollout.tokens[:-1])
