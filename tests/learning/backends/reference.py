"""Compares a backend with transformers' and peft's plain pass over whole sequences."""

import random

import numpy as np
import torch
from peft import PeftModel

from learning.backends.protocol import (
    LossSettings,
    MemorySettings,
    TokenisedExample,
    TrainingSample,
)
from learning.backends.selection import local_backend
from learning.models import lora
from learning.models.policy import load_model, load_policy
from learning.sampling.generation import Generation


def branching_examples(system_tokens=60):
    """Shared and unshared prompts, a repeat, a reply that begins another, and a second turn."""
    rng = random.Random(0)

    def tokens(count):
        return tuple(rng.randrange(2, 20) for _ in range(count))

    system = tokens(system_tokens)
    prompts = [system + tokens(rng.randrange(1, 30)) for _ in range(6)] + [tokens(5), tokens(1)]
    examples = [TokenisedExample(p, tokens(rng.randrange(1, 9))) for p in prompts for _ in range(3)]
    rng.shuffle(examples)
    first = examples[0]
    second_turn = TokenisedExample(first.prompt + first.reply + tokens(3), tokens(4))
    return [*examples, first, TokenisedExample(first.prompt, (*first.reply, 3)), second_turn]


def plain_logprobs(model, example):
    """Compute them with transformers' own pass, and one mask at a time."""
    ids = torch.tensor([example.inputs], device=model.device)
    logits = model(input_ids=ids).logits[0, len(example.prompt) - 1 :].float().cpu()
    penalties = torch.zeros_like(logits)
    if example.constraint:
        state = example.constraint.start()
        penalties.fill_(-torch.inf)
        for position, token in enumerate(example.reply):
            penalties[position, np.flatnonzero(state.allowed())] = 0
            state = state.after(token)
    return (logits + penalties).log_softmax(-1)[range(len(logits)), example.reply]


def backend_and_reference(name, folder, dtype=torch.float32, **settings):
    """Our backend with a random adapter, and the stock model on the CPU with the same weights."""
    model = lora.new_adapter(load_policy(name, dtype).model, rank=8)
    torch.manual_seed(1)
    for weight in lora.trainable_weights(model).values():
        weight.data.normal_(std=0.02)
    adapter = lora.export(model, lora.snapshot(model), folder / "adapter")
    return local_backend(model, MemorySettings(**settings)), reference_model(name, adapter)


def reference_model(name, adapter):
    base = load_model(name, torch.float32)
    base.set_attn_implementation("eager")
    reference = lora.load_adapter(base, adapter, trainable=True)
    assert isinstance(reference, PeftModel)
    return reference


def sampled_examples(
    backend, prompts, *, for_gradient=False, max_tokens=6, count=3, stop_tokens=(0,)
):
    """Return sampled replies as examples, and the sampler's log-probabilities of them."""
    generations = [
        Generation(prompt, max_tokens, count, rng=np.random.default_rng(seed))
        for seed, prompt in enumerate(prompts)
    ]
    with backend.sampler(frozenset(stop_tokens)).session(for_gradient=for_gradient) as sample:
        return examples_of(sample(generations))


def examples_of(generations):
    assert all(generation.done for generation in generations)
    rollouts = [(own, rollout) for own in generations for rollout in own.rollouts]
    examples = [
        TokenisedExample(own.prompt, rollout.tokens, own.constraint) for own, rollout in rollouts
    ]
    return examples, torch.tensor([value for _, rollout in rollouts for value in rollout.logprobs])


def assert_same_logprobs(actual, reference, examples, tolerance=2e-4):
    with torch.no_grad():
        expected = torch.cat([plain_logprobs(reference, example) for example in examples])
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def assert_same_gradients(backend, reference, examples, tolerance=1e-3):
    advantages = np.random.default_rng(0).normal(size=len(examples)).tolist()
    pairs = list(zip(examples, advantages, strict=True))
    samples = [TrainingSample(example, 1, advantage) for example, advantage in pairs]
    backend.compute_gradients(samples, LossSettings())
    reference.zero_grad()
    for example, advantage in pairs:
        (-advantage * plain_logprobs(reference, example).sum()).backward()
    expected = lora.trainable_weights(reference)
    for name, weight in lora.trainable_weights(backend.model).items():
        wanted = expected[name].grad
        assert wanted.norm() > 0
        assert (weight.grad.cpu() - wanted).norm() < tolerance * wanted.norm(), name
