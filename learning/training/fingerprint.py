"""Records what an adapter does to a few neutral prompts, to check later that a server uses it."""

from pathlib import Path

from learning.backends.protocol import Backend, TopLogprobs
from learning.clients.vllm.adapter_probe import FINGERPRINT_FILE
from learning.models import lora
from learning.models.chat import ChatRenderer
from learning.types.json_values import dump_json

# These hold no customer's text, since the file is downloaded with the adapter.
_QUESTIONS = ("Hello", "Can you help me?", "It does not work again.", "What is 12 times 3?")
_REPLY_OPENINGS = ("", "I", "The", "Please")
_TOP_TOKENS = 20


def write_fingerprint(
    backend: Backend,
    chat: ChatRenderer,
    weights: lora.Weights,
    folder: Path,
    *,
    four_bit: bool = False,
) -> None:
    """Write the likeliest next tokens after each prompt, with the adapter and without it."""
    prompts = []
    for question in _QUESTIONS:
        prompt = chat.prompt([{"role": "user", "content": question}])
        for opening in _REPLY_OPENINGS:
            prompts.append(prompt + chat.encode(opening))

    def top_logprobs_under(adapter_weights: lora.Weights) -> list[TopLogprobs]:
        with lora.weights_set_to(backend.model, adapter_weights):
            return backend.top_logprobs(prompts, _TOP_TOKENS)

    zeros = {name: weight * 0 for name, weight in weights.items()}
    fingerprint = {
        "prompts": prompts,
        "four_bit": four_bit,
        "adapter": top_logprobs_under(weights),
        "base": top_logprobs_under(zeros),
    }
    (folder / FINGERPRINT_FILE).write_bytes(dump_json(fingerprint))
