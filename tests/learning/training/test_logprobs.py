import random

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from learning.models import lora
from learning.models.policy import load_policy
from learning.rollout.generation import Generation
from learning.rollout.sampler import sample
from learning.training.budget import Budget
from learning.training.logprobs import Example, micro_batches, reply_logprobs
from tests import tiny
from tests.support import SMALL_MODEL


def branching_examples():
    """Shared and unshared prompts, a repeat, and a reply that is another's beginning."""
    rng = random.Random(0)

    def tokens(count):
        return tuple(rng.randrange(2, 20) for _ in range(count))

    system = tokens(60)
    prompts = [system + tokens(rng.randrange(1, 30)) for _ in range(6)] + [tokens(5), tokens(1)]
    examples = [Example(p, tokens(rng.randrange(1, 9))) for p in prompts for _ in range(3)]
    rng.shuffle(examples)
    return [*examples, examples[0], Example(examples[0].prompt, (*examples[0].reply, 3))]


def padded_logprobs(model, examples):
    rows = [torch.tensor(example.prompt + example.reply) for example in examples]
    ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    mask = torch.arange(ids.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
    logits = model(input_ids=ids, attention_mask=mask.long()).logits[:, :-1]
    picked = logits.log_softmax(-1).gather(-1, ids[:, 1:, None])[..., 0]
    return torch.cat(
        [picked[i, len(e.prompt) - 1 : len(rows[i]) - 1] for i, e in enumerate(examples)]
    )


def tree_and_plain_models(name, folder):
    """Our model with a random adapter, and stock transformers and peft with the same weights."""
    ours = lora.new_adapter(load_policy(name, torch.float32).model, rank=8)
    torch.manual_seed(1)
    for weight in lora.trainable_weights(ours).values():
        weight.data.normal_(std=0.02)
    ours.save_pretrained(folder, save_embedding_layers=False)
    base = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    return ours, PeftModel.from_pretrained(base, folder, is_trainable=True).eval()


def assert_same_values_and_gradients(ours, plain, examples, **how):
    actual, expected = reply_logprobs(ours, examples, **how).cpu(), padded_logprobs(plain, examples)
    torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4)

    weights = torch.randn(len(actual))
    (actual * weights).sum().backward()
    (expected * weights).sum().backward()
    expected_weights = lora.trainable_weights(plain)
    for name, weight in lora.trainable_weights(ours).items():
        wanted = expected_weights[name].grad
        assert wanted.norm() > 0
        assert (weight.grad.cpu() - wanted).norm() < 1e-3 * wanted.norm(), name


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("gemma2", {"sliding_window": 16, "head_dim": 24, "final_logit_softcapping": 2.0}),
        ("mistral", {"sliding_window": 16}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 16}),
    ],
)
@pytest.mark.parametrize("source", ["products", "inputs", "sampling"])
def test_gradients_equal_those_of_transformers_and_peft(architecture, options, source, tmp_path):
    name = tiny.save_tiny_model(tmp_path / "model", architecture, **options)
    models = tree_and_plain_models(name, tmp_path / "adapter")
    examples, how = branching_examples(), {"keep": source}
    if source == "sampling":
        groups = [Generation(example.prompt, 6, count=3) for example in examples[:8]]
        how = {"sampled": sample(models[0], frozenset([0]), groups, keep_nodes=1000)}
        assert (how["sampled"] is None) == (architecture == "gemma2")
        # Only some, as when groups are skipped.
        rollouts = [(group.prompt, it) for group in groups[1:] for it in group.rollouts]
        examples = [Example(prompt, rollout.tokens) for prompt, rollout in rollouts]
        sampled = torch.tensor([logprob for _, it in rollouts for logprob in it.logprobs])
        torch.testing.assert_close(sampled, padded_logprobs(models[1], examples), atol=2e-4, rtol=0)
    assert_same_values_and_gradients(*models, examples, **how)


def test_a_long_shared_prefix_is_computed_in_several_passes(tiny_model, tmp_path):
    rng = random.Random(0)
    prompts = [(3,) * 300 + tuple(rng.choices(range(2, 20), k=200)) for _ in range(5)]
    examples = [Example(prompt, (token, 4, 5)) for prompt in prompts for token in range(2, 9)]
    assert_same_values_and_gradients(*tree_and_plain_models(tiny_model, tmp_path), examples)


def test_tree_equals_a_padded_pass_on_a_pretrained_model(tmp_path):
    models = tree_and_plain_models(SMALL_MODEL, tmp_path)
    assert_same_values_and_gradients(*models, branching_examples()[:6])


def test_bfloat16_stays_close_to_float32(tiny_model):
    exact, rounded = (
        reply_logprobs(load_policy(tiny_model, dtype).model, branching_examples())
        for dtype in (torch.float32, torch.bfloat16)
    )
    torch.testing.assert_close(rounded, exact, atol=0.05, rtol=0)


def test_micro_batches_hold_each_example_once():
    examples = branching_examples()
    parts = list(micro_batches(examples, token_budget=40))
    assert len(parts) > 2
    assert sorted(i for part, _ in parts for i in part) == list(range(len(examples)))


@pytest.mark.parametrize(("room", "passes"), [(0, 6), (400, 2), (600, 1)])
def test_prompts_that_begin_alike_share_larger_passes_where_memory_allows(tiny_model, room, passes):
    examples = [Example((*range(100), *[own] * 80), (0,)) for own in range(6)]
    budget = Budget(tokens=64, reused_nodes=room, checkpointing=None)
    parts = list(budget.parts(load_policy(tiny_model).model, examples))
    assert len(parts) == passes
    assert {keep for _, keep in parts} == {"products" if room else "inputs"}


def test_a_prompt_over_the_budget_is_still_shared_by_its_replies():
    examples = [Example(tuple(range(100)), (token, 0)) for token in range(5)]
    assert list(micro_batches(examples, token_budget=20)) == [([0, 1, 2, 3, 4], 105)]
