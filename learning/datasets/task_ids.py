"""The ids of tasks. Adapters record them, so how they are made is part of the stored format."""

import hashlib
import json
from collections.abc import Sequence

from learning.types import Message, digest, text_of

# An id has as many hexadecimal digits as `digest` gives.
_ID_LENGTH = 32
_PROMPT_PART_LENGTH = 24
_TRACE_PART_LENGTH = _ID_LENGTH - _PROMPT_PART_LENGTH
_CONTENT_ID_LENGTH = 16


def prompt_id(messages: Sequence[Message]) -> str:
    """Return a digest of the messages' roles and texts."""
    roles_and_texts = [(message["role"], text_of(message)) for message in messages]
    return digest(roles_and_texts)


def prompt_ids(messages: Sequence[Message]) -> dict[int, str]:
    """Return the `prompt_id` of the messages before each assistant turn, in a single pass.

    It hashes the same JSON list as `digest` does, an item at a time.
    """
    ids = {}
    open_list = hashlib.sha256(b"[")
    for position, message in enumerate(messages):
        if position > 0:
            if message["role"] == "assistant":
                closed_list = open_list.copy()
                closed_list.update(b"]")
                ids[position] = closed_list.hexdigest()[:_ID_LENGTH]
            open_list.update(b", ")
        item = json.dumps([message["role"], text_of(message)])
        open_list.update(item.encode())
    return ids


def agent_task_id(prompt: str, trace_id: str) -> str:
    """Return a task id that is made of a prompt's id and a trace's.

    Two conversations with tools that open alike are two tasks, since their tools may differ.
    """
    return prompt_part_of(prompt) + digest(trace_id)[:_TRACE_PART_LENGTH]


def prompt_part_of(task_id: str) -> str:
    """Return the part of an id that all tasks with one prompt share."""
    return task_id[:_PROMPT_PART_LENGTH]


def content_id(task_id: str, right_reply: str | Message) -> str:
    """Name an SFT example: by its text, or by its message in a conversation with tools."""
    return digest([task_id, right_reply])[:_CONTENT_ID_LENGTH]
