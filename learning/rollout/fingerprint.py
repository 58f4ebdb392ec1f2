"""What an adapter does to a few neutral prompts, by which a server's use of it is checked."""

from pathlib import Path
from typing import Any

import torch

from learning.formats.json_values import dump_json
from learning.models import lora
from learning.models.chat import ChatRenderer
from learning.rollout.sampler import TreeSampler
from learning.serving.probe import FINGERPRINT

# No customer's text, since the file is downloaded with the adapter.
_QUESTIONS = ("Hello", "Can you help me?", "It does not work again.", "What is 12 times 3?")
_OPENINGS = ("", "I", "The", "Please")
_TOP = 20


def write_fingerprint(
    model: Any, chat: ChatRenderer, weights: dict[str, torch.Tensor], folder: Path
) -> None:
    asked = [chat.prompt([{"role": "user", "content": text}]) for text in _QUESTIONS]
    prompts = [prompt + chat.encode(opening) for prompt in asked for opening in _OPENINGS]
    found: dict[str, Any] = {"prompts": prompts}
    for name, own in (("adapter", weights), ("base", {k: it * 0 for k, it in weights.items()})):
        with lora.weights_set_to(model, own), torch.inference_mode():
            forward = TreeSampler(model, frozenset()).forward
            logprobs = forward.logits([*map(forward.tree.add, prompts)]).float().log_softmax(-1)
        top = logprobs.topk(min(_TOP, logprobs.shape[1]))
        rows = zip(top.indices.tolist(), top.values.tolist(), strict=True)
        found[name] = [[*zip(*row, strict=True)] for row in rows]
    (folder / FINGERPRINT).write_bytes(dump_json(found))
