"""What an adapter does to a few neutral prompts, by which a server's use of it is checked."""

from pathlib import Path
from typing import Any

from learning.backends.protocol import Backend
from learning.clients.vllm.adapter_probe import FINGERPRINT
from learning.models import lora
from learning.models.chat import ChatRenderer
from learning.types.json_values import dump_json

# No customer's text, since the file is downloaded with the adapter.
_QUESTIONS = ("Hello", "Can you help me?", "It does not work again.", "What is 12 times 3?")
_OPENINGS = ("", "I", "The", "Please")
_TOP = 20


def write_fingerprint(
    backend: Backend,
    chat: ChatRenderer,
    weights: lora.Weights,
    folder: Path,
    *,
    four_bit: bool = False,
) -> None:
    asked = [chat.prompt([{"role": "user", "content": text}]) for text in _QUESTIONS]
    prompts = [prompt + chat.encode(opening) for prompt in asked for opening in _OPENINGS]
    found: dict[str, Any] = {"prompts": prompts, "four_bit": four_bit}
    zeros = {name: weight * 0 for name, weight in weights.items()}
    for name, own in (("adapter", weights), ("base", zeros)):
        with lora.weights_set_to(backend.model, own):
            found[name] = backend.top_logprobs(prompts, _TOP)
    (folder / FINGERPRINT).write_bytes(dump_json(found))
