"""A constraint's masks are the same in the sampler and in the gradient pass."""

import numpy as np
import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from learning.models import lora
from learning.models.policy import load_policy
from learning.rollout.generation import generation_for
from learning.rollout.sampler import sample
from learning.training.logprobs import Example, reply_logprobs
from learning.types import RequestSettings
from tests import templates

SCHEMA = {
    "type": "object",
    "properties": {"due": {"type": "boolean"}, "note": {"type": "string"}},
    "required": ["due", "note"],
}
SETTINGS = RequestSettings(response_format=templates.json_format(SCHEMA))


def plain_logprobs(model, example):
    """Compute them with transformers' own pass, and one mask at a time."""
    logits = model(torch.tensor([example.inputs])).logits[0, len(example.prompt) - 1 :]
    penalties = torch.zeros_like(logits)
    if example.constraint:
        state = example.constraint.start()
        penalties.fill_(-torch.inf)
        for position, token in enumerate(example.reply):
            penalties[position, np.flatnonzero(state.allowed())] = 0
            state = state.after(token)
    return (logits + penalties).log_softmax(-1)[range(len(logits)), example.reply]


@pytest.mark.parametrize(
    ("architecture", "reuses_the_samplers_pass"),
    [("qwen3", False), ("qwen3", True), ("gemma2", False)],
)
def test_the_ratio_is_one_and_the_gradient_is_that_of_plain_torch(
    architecture, reuses_the_samplers_pass, tmp_path
):
    # As in real models, the head has more rows than the tokenizer has tokens.
    name = templates.save_model(tmp_path / "model", "gemma3", architecture, vocab_size=49300)
    policy = load_policy(name, torch.float32)
    model = lora.new_adapter(policy.model, rank=4)
    for weight in lora.trainable_weights(model).values():
        weight.data.normal_(std=0.02)
    adapter = lora.export(model, lora.snapshot(model), tmp_path / "adapter")
    base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    plain = PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()

    # One prompt under three constraints, so that a node of the tree has several masks.
    prompt = policy.chat.prompt([{"role": "user", "content": "Pay it."}])
    any_object = RequestSettings(response_format={"type": "json_object"})
    rng = np.random.default_rng(0)
    generations = [
        generation_for(policy.chat, prompt, settings, max_tokens=20, count=4, rng=rng)
        for settings in (SETTINGS, any_object, RequestSettings())
    ]
    keep_nodes = 1000 if reuses_the_samplers_pass else 0
    sampled = sample(model, policy.chat.stop_tokens, generations, keep_nodes=keep_nodes)
    examples = []
    sampler_logprobs = []
    for generation in generations:
        for rollout in generation.rollouts:
            examples.append(Example(prompt, rollout.tokens, generation.constraint))
            sampler_logprobs += rollout.logprobs

    actual = reply_logprobs(model, examples, sampled=sampled).cpu()
    expected = torch.cat([plain_logprobs(plain, example) for example in examples])
    ratios = (actual.detach() - torch.tensor(sampler_logprobs)).exp()
    torch.testing.assert_close(ratios, torch.ones_like(ratios), atol=1e-3, rtol=0)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)

    advantages = torch.randn(len(actual))
    (actual * advantages).sum().backward()
    (expected * advantages).sum().backward()
    expected_weights = lora.trainable_weights(plain)
    for weight_name, weight in lora.trainable_weights(model).items():
        gradient = expected_weights[weight_name].grad
        assert (weight.grad.cpu() - gradient).norm() < 1e-3 * gradient.norm(), weight_name
