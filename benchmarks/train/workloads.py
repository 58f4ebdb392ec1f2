"""The prompts of each step, the same for both trainers."""

import json
import random
from pathlib import Path
from typing import Any

from benchmarks.train.random_models import ARCHITECTURES
from learning.models.chat import ChatRenderer
from learning.types import Message, is_plain_text
from webapp.demo.data import load_data

SHAPES = {
    "short": {"tasks": 4, "group": 8, "new_tokens": 16},
    "long_prefix": {"tasks": 2, "group": 4, "new_tokens": 32},
    "no_prefix": {"tasks": 2, "group": 4, "new_tokens": 128},
}
SHAPES |= dict.fromkeys(ARCHITECTURES, SHAPES["short"])


def _conversations(name: str, data: Path) -> list[list[Message]]:
    if name == "short" or name in ARCHITECTURES:
        bank = load_data(data / "bank-triage")
        system: Message = {"role": "system", "content": bank.prompt}
        return [[system, {"role": "user", "content": item.text}] for item in bank.train]
    if name == "long_prefix":
        episodes = json.loads((data / "tau-airline" / "gpt-4o-airline.json").read_text())
        return [
            said[:turn]
            for said in (episode["traj"] for episode in episodes)
            for turn, message in enumerate(said)
            if message["role"] == "assistant" and all(map(is_plain_text, said[:turn]))
        ]
    # A system prompt each, or the template would give them all its default one.
    texts = [item.text for item in load_data(data / "bank-triage").train]
    return [[{"role": "system", "content": text}] for text in texts]


def workload(name: str, data: Path, chat: ChatRenderer, count: int) -> list[dict[str, Any]]:
    """`count` prompts at random, among those that training takes by default."""
    conversations = _conversations(name, data)
    prompts = list[dict[str, Any]]()
    random.Random(0).shuffle(conversations)
    while len(prompts) < count:
        tokens = chat.prompt(conversations.pop())
        if len(tokens) <= 2048:
            prompts.append({"tokens": tokens, "text": chat.tokenizer.decode(tokens)})
    return prompts
