"""The prompts of each step, the same for both trainers."""

import json
import random
from dataclasses import dataclass
from pathlib import Path

from benchmarks.train.job import RenderedPrompt
from benchmarks.train.random_models import ARCHITECTURES
from learning.models.chat import ChatRenderer
from learning.types import Message, is_plain_text
from webapp.demo.data import load_data

_MAX_PROMPT_TOKENS = 2048


@dataclass(frozen=True)
class Workload:
    """The size of one GRPO step."""

    tasks: int
    group_size: int
    new_tokens: int


WORKLOADS = {
    "short": Workload(tasks=4, group_size=8, new_tokens=16),
    "long_prefix": Workload(tasks=2, group_size=4, new_tokens=32),
    "no_prefix": Workload(tasks=2, group_size=4, new_tokens=128),
}
WORKLOADS |= dict.fromkeys(ARCHITECTURES, WORKLOADS["short"])


def draw_prompts(name: str, data: Path, chat: ChatRenderer, count: int) -> list[RenderedPrompt]:
    """Draw `count` of a workload's prompts at random, among those that are not too long."""
    conversations = _conversations(name, data)
    random.Random(0).shuffle(conversations)

    prompts: list[RenderedPrompt] = []
    while len(prompts) < count:
        tokens = chat.prompt(conversations.pop())
        if len(tokens) <= _MAX_PROMPT_TOKENS:
            text = chat.tokenizer.decode(tokens)
            prompts.append({"tokens": list(tokens), "text": text})
    return prompts


def _conversations(name: str, data: Path) -> list[list[Message]]:
    if name == "long_prefix":
        return _airline_conversations(data)

    bank = load_data(data / "bank-triage")
    if name == "no_prefix":
        # A system prompt each, or the template would give them all its default one.
        return [[{"role": "system", "content": item.text}] for item in bank.train]

    system: Message = {"role": "system", "content": bank.prompt}
    return [[system, {"role": "user", "content": item.text}] for item in bank.train]


def _airline_conversations(data: Path) -> list[list[Message]]:
    """Return the history before each assistant turn, where it is all plain text."""
    path = data / "tau-airline" / "gpt-4o-airline.json"
    conversations = []
    for episode in json.loads(path.read_text()):
        messages = episode["traj"]
        for turn, message in enumerate(messages):
            if message["role"] == "assistant":
                conversations.append(messages[:turn])
            if not is_plain_text(message):
                break
    return conversations
