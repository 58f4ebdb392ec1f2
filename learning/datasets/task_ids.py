"""The ids of tasks. Adapters record them, so how they are made is part of the stored format."""

import hashlib
import json
from collections.abc import Sequence

from learning.types import Message, digest, text_of


def prompt_id(messages: Sequence[Message]) -> str:
    return digest([(message["role"], text_of(message)) for message in messages])


def prompt_ids(messages: Sequence[Message]) -> dict[int, str]:
    """Return the `prompt_id` of the messages before each assistant turn, in a single pass."""
    ids = {}
    running = hashlib.sha256(b"[")
    for position, message in enumerate(messages):
        if position and message["role"] == "assistant":
            closed = running.copy()
            closed.update(b"]")
            ids[position] = closed.hexdigest()[:32]
        separator = ", " if position else ""
        running.update((separator + json.dumps([message["role"], text_of(message)])).encode())
    return ids


def agent_task_id(prompt: str, trace_id: str) -> str:
    """Two conversations with tools that open alike are two tasks, since their tools may differ."""
    return opening_of(prompt) + digest(trace_id)[:8]


def opening_of(task_id: str) -> str:
    """Return the part of an id that all tasks with one prompt share."""
    return task_id[:24]


def content_id(task_id: str, right_reply: str | Message) -> str:
    """Name a warm-start example: by its text, or by its message in a conversation with tools."""
    return digest([task_id, right_reply])[:16]
