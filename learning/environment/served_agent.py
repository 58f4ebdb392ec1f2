"""An agent behind a chat API, as the gate and the playground play it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from learning.environment.episode import Episode, Failure
from learning.environment.schemas import as_offered
from learning.environment.world import Agent
from learning.formats.json_values import storable
from learning.serving.client import InferenceError
from learning.types import Message, Prompt, Reply

Chat = Callable[[list[dict[str, Any]]], list[dict[str, Any] | InferenceError]]
Settings = Callable[[Prompt], dict[str, Any]]
"""Gives the fields of a request beside its messages and tools."""
# A server leaves a call that it could not parse in the text.
_UNPARSED = re.compile(r"<\|?tool[_▁]calls?|\[TOOL_CALLS\]|<function=")
_TOO_LONG = re.compile(r"context|too (long|many tokens)|token limit", re.IGNORECASE)


def chat_request(prompt: Prompt, messages: list[Message], settings: Settings) -> dict[str, Any]:
    """Build the request that continues `messages`, with the prompt's tools."""
    tools = {"tools": as_offered(prompt.tools)} if prompt.tools else {}
    return {"messages": messages, **tools, **settings(prompt)}


def served_reply(response: dict[str, Any]) -> Reply:
    return read_served(storable(response["choices"][0]["message"], set()))


def read_served(message: Message) -> Reply:
    reply = Reply.of(message)
    return replace(reply, malformed=not reply.calls and bool(_UNPARSED.search(reply.content)))


def served_agent(chat: Chat, settings: Settings, errors: dict[Episode, str]) -> Agent:
    """`errors` gets the episodes in which the model server failed."""

    def take_turns(episodes: Sequence[Episode]) -> None:
        requests = [
            chat_request(episode.prompt, episode.messages, settings) for episode in episodes
        ]
        for episode, reply in zip(episodes, chat(requests), strict=True):
            if isinstance(reply, InferenceError):
                if reply.blames_the_request and episode.added and _TOO_LONG.search(str(reply)):
                    episode.ending = "limit"
                else:
                    errors[episode] = str(reply)
                    episode.failure = Failure(str(reply), reply.transient)
                continue
            episode.say(served_reply(reply))
            used = (reply.get("usage") or {}).get("completion_tokens")
            episode.tokens += used if isinstance(used, int) else 0
            if reply["choices"][0].get("finish_reason") == "length":
                episode.ending = "limit"

    return take_turns
