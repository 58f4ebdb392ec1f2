"""Builds an agent's conversations, and the records that send them call by call."""

import json
import random

from learning.formats.detect import read_json
from webapp.traces.ingest import ingest

# The keys are in neither alphabetical order nor jsonb's.
SCHEMA = {"type": "object", "properties": {"zebra": {"type": "string"}, "ox": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": SCHEMA}}]
FIRST_SECOND = 1_767_225_600


def noise(seed, characters):
    """Return text that does not compress to under half its size."""
    return random.Random(seed).randbytes(characters // 2).hex()


def conversation(turns, topic="order"):
    messages = [{"role": "system", "content": noise("prompt", 2000)}]
    for turn in range(turns):
        question = f"Where is my {topic} number {turn}, Zoë? [{noise(f'{topic}{turn}', 200)}]"
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": f"See {topic}{turn}."})
    return messages


def logged_call(messages, turn, name="a", request=None, **fields):
    """Return the request and the response of a conversation's call for one turn, from 0."""
    *history, reply = messages[: 3 + 2 * turn]
    return {
        "id": f"{name}{turn}",
        "timestamp": FIRST_SECOND + turn,
        "request": {"model": "m", "tools": TOOLS, "messages": history, **(request or {})},
        "response": {"id": f"reply-{name}{turn}", "choices": [{"message": reply}]},
        **fields,
    }


def logged_calls(messages, name="a", **fields):
    return [logged_call(messages, turn, name, **fields) for turn in range(len(messages) // 2)]


def send(project, *records):
    """Store the records as one batch, and return what became of each."""
    entries = [entry for record in records for entry in read_json(record, json.dumps(record))]
    return [result.status for result in ingest(project=project, entries=entries, via="test")]


def send_each(project, records):
    for record in records:
        assert send(project, record) == ["accepted"]
