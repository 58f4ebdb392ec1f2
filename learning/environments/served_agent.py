"""An agent behind a chat API, as the gate and the playground play it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from learning.clients.inference import InferenceError
from learning.environments.environment import Agent
from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.tool_schemas import as_offered
from learning.types import Message, Prompt, Reply, text_of
from learning.types.json_values import storable

Chat = Callable[[list[dict[str, Any]]], list[dict[str, Any] | InferenceError]]
Settings = Callable[[Prompt], dict[str, Any]]
"""Gives the fields of a request beside its messages and tools."""
# A server leaves a call that it could not parse in the text.
_UNPARSED = re.compile(r"<\|?tool[_▁]calls?|\[TOOL_CALLS\]|<function=")
# Servers refuse these in a request that has no tools.
_ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")
_TOO_LONG = re.compile(r"context|too (long|many tokens)|token limit", re.IGNORECASE)


def chat_request(prompt: Prompt, messages: list[Message], settings: Settings) -> dict[str, Any]:
    """Build the request that continues `messages`, with the prompt's tools."""
    fields = settings(prompt)
    if prompt.tools:
        return {"messages": messages, "tools": as_offered(prompt.tools), **fields}
    kept = {name: value for name, value in fields.items() if name not in _ONLY_WITH_TOOLS}
    return {"messages": messages, **kept}


def served_reply(response: dict[str, Any]) -> Reply:
    return read_served(_served_message(response))


def _served_message(response: dict[str, Any]) -> Message:
    return cast(Message, storable(response["choices"][0]["message"], set()))


def _as_kept(message: Message) -> Reply:
    """An application keeps a reply's text as it came, with any think block that was left in it."""
    reply = read_served(message)
    if reply.had_think_block:
        return Reply(text_of(message).strip(), reply.calls, malformed=reply.malformed)
    return reply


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
                    episode.failure = EnvironmentFailure(str(reply), reply.transient)
                continue
            episode.say(_as_kept(_served_message(reply)))
            used = (reply.get("usage") or {}).get("completion_tokens")
            episode.tokens += used if isinstance(used, int) else 0
            if reply["choices"][0].get("finish_reason") == "length":
                episode.ending = "limit"

    return take_turns
