"""Harmony, the format of gpt-oss: one reply is several messages, each on a channel."""

import json
import re
from typing import Any

from learning.types import Reply
from learning.types.tool_calls import ToolCall

START = "<|start|>"
CHANNEL = "<|channel|>"
CONSTRAIN = "<|constrain|>"
MESSAGE = "<|message|>"
END = "<|end|>"
MARKERS = (START, CHANNEL, CONSTRAIN, MESSAGE, END)

ANALYSIS_HEADER = f"{CHANNEL}analysis{MESSAGE}"
FINAL_HEADER = f"{CHANNEL}final{MESSAGE}"
NEXT_MESSAGE = f"{END}{START}assistant"

_CHANNEL_NAME = re.compile(re.escape(CHANNEL) + r"\s*(\w+)")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([^\s<]+)")


def template_message(message: dict[str, Any]) -> dict[str, Any]:
    """Give a message's reasoning the name that the template reads."""
    # Beside a call, the template has one place for either text or reasoning.
    place_is_taken = message.get("tool_calls") and message["content"]
    if "reasoning" in message and not place_is_taken:
        return message | {"thinking": message["reasoning"]}
    return message


def template_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Give a tool an empty description where it has none, which the template cannot write."""
    function = tool["function"]
    function = function | {"description": function["description"] or ""}
    return tool | {"function": function}


def read_reply(text: str, *, may_call: bool) -> Reply:
    """Sort a reply's messages by their channels. Text that is on no channel is not a reply."""
    reasoning = []
    content = []
    calls = []
    unreadable_calls = []
    for message in text.split(END):
        header, _, body = message.partition(MESSAGE)
        channel = _channel_in(header)
        if recipient := _RECIPIENT.search(header):
            tool_name = recipient[1]
            try:
                calls.append(ToolCall(tool_name, json.loads(body)))
            except (ValueError, RecursionError):
                unreadable_calls.append(f"{tool_name} {body}")
        elif channel == "analysis":
            reasoning.append(body)
        elif channel in ("final", "commentary"):
            content.append(body)

    if not may_call:
        calls = []
        unreadable_calls = []
    return Reply(
        content=_join_bodies(content + unreadable_calls),
        calls=() if unreadable_calls else tuple(calls),
        reasoning=_join_bodies(reasoning),
        malformed=bool(unreadable_calls),
    )


def _channel_in(header: str) -> str:
    match = _CHANNEL_NAME.search(header)
    return match[1] if match else ""


def _join_bodies(bodies: list[str]) -> str:
    return "\n".join(body for body in bodies if body).strip()
