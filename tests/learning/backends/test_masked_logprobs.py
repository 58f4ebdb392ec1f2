"""A constraint's masks are the same in the sampler and in the gradient pass."""

import numpy as np
import pytest
import torch

from learning.models.policy import load_base_info
from learning.sampling.decoding import generation_for
from learning.types import RequestSettings
from tests import templates
from tests.learning.backends.reference import (
    assert_same_gradients,
    assert_same_logprobs,
    backend_and_reference,
    examples_of,
)

SCHEMA = {
    "type": "object",
    "properties": {"due": {"type": "boolean"}, "note": {"type": "string"}},
    "required": ["due", "note"],
}
SETTINGS = RequestSettings(response_format=templates.json_format(SCHEMA))


@pytest.mark.parametrize(
    ("architecture", "reuses_the_samplers_pass"),
    [("qwen3", False), ("qwen3", True), ("gemma2", False), ("lfm2", False)],
)
def test_the_ratio_is_one_and_the_gradient_is_that_of_plain_torch(
    architecture, reuses_the_samplers_pass, tmp_path
):
    # As in real models, the head has more rows than the tokenizer has tokens.
    name = templates.save_model(tmp_path / "model", "gemma3", architecture, vocab_size=49300)
    chat = load_base_info(name).chat
    backend, reference = backend_and_reference(name, tmp_path)

    # One prompt under three constraints, so that a node of the tree has several masks.
    prompt = chat.prompt([{"role": "user", "content": "Pay it."}])
    any_object = RequestSettings(response_format={"type": "json_object"})
    rng = np.random.default_rng(0)
    generations = [
        generation_for(chat, prompt, settings, max_tokens=20, count=4, rng=rng)
        for settings in (SETTINGS, any_object, RequestSettings())
    ]
    sampler = backend.sampler(chat.stop_tokens)
    with sampler.session(for_gradient=reuses_the_samplers_pass) as sample:
        examples, sampled = examples_of(sample(generations))

    assert_same_logprobs(sampled, reference, examples, 1e-3)
    assert_same_logprobs(torch.cat(backend.logprobs(examples)), reference, examples, 1e-3)
    assert_same_gradients(backend, reference, examples)
