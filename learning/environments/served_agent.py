"""An agent behind a chat API, as the gate and the playground run it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

from learning.clients.inference import InferenceError
from learning.environments.environment import Agent
from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.tool_schemas import without_inferred_mark
from learning.formats.parts import without_empty, without_keys
from learning.types import Message, Prompt, Reply, text_of
from learning.types.finish_reasons import ran_out_of_tokens
from learning.types.json_values import storable

Chat = Callable[[list[dict[str, Any]]], list[dict[str, Any] | InferenceError]]
Settings = Callable[[Prompt], dict[str, Any]]
"""Gives the fields of a request beside its messages and tools."""
# A server leaves a call that it could not parse in the text.
_UNPARSED_CALL = re.compile(r"<\|?tool[_▁]calls?|\[TOOL_CALLS\]|<function=")
# Servers refuse these in a request that has no tools.
_ONLY_WITH_TOOLS = ("tool_choice", "parallel_tool_calls")
_TOO_LONG = re.compile(r"context|too (long|many tokens)|token limit", re.IGNORECASE)
_STANDARD_FIELDS = ("role", "content", "refusal", "reasoning", "reasoning_content", "tool_calls")
_STANDARD_CALL_FIELDS = ("index", "id", "type", "function")


def chat_request(prompt: Prompt, messages: list[Message], settings: Settings) -> dict[str, Any]:
    """Build the request that continues `messages`, with the prompt's tools."""
    fields = settings(prompt)
    if prompt.tools:
        return {"messages": messages, "tools": without_inferred_mark(prompt.tools), **fields}

    fields = {name: value for name, value in fields.items() if name not in _ONLY_WITH_TOOLS}
    return {"messages": messages, **fields}


def served_reply(response: dict[str, Any]) -> Reply:
    """Return the reply in a chat completion."""
    return read_served_message(_message_of(response))


def read_served_message(message: Message) -> Reply:
    """Read a server's message, and mark it malformed if its text holds an unparsed tool call."""
    reply = Reply.of(message)
    has_unparsed_call = not reply.calls and bool(_UNPARSED_CALL.search(reply.content))
    return replace(reply, malformed=has_unparsed_call)


def served_agent(chat: Chat, settings: Settings, errors: dict[Episode, str]) -> Agent:
    """Return an agent that asks a chat API, and notes in `errors` where the server failed."""

    def take_turns(episodes: Sequence[Episode]) -> None:
        requests = [
            chat_request(episode.prompt, episode.messages, settings) for episode in episodes
        ]
        for episode, response in zip(episodes, chat(requests), strict=True):
            if not isinstance(response, InferenceError):
                _add_turn(episode, response)
            elif episode.added and _is_context_overflow(response):
                episode.ending = "limit"
            else:
                errors[episode] = str(response)
                episode.failure = EnvironmentFailure(str(response), response.transient)

    return take_turns


def _message_of(response: dict[str, Any]) -> Message:
    message = response["choices"][0]["message"]
    return cast(Message, storable(message, set()))


def _is_context_overflow(error: InferenceError) -> bool:
    return error.blames_the_request and bool(_TOO_LONG.search(str(error)))


def _add_turn(episode: Episode, response: dict[str, Any]) -> None:
    message = _message_of(response)
    reply = read_served_message(message)
    if reply.had_think_block:
        # An application keeps a reply's text as it came, with any think block that was left in it.
        reply = Reply(text_of(message).strip(), reply.calls, malformed=reply.malformed)
    episode.add_reply(reply)
    _keep_extra_fields(message, cast(dict[str, Any], episode.added[-1]))

    usage = response.get("usage") or {}
    sampled_tokens = usage.get("completion_tokens")
    if isinstance(sampled_tokens, int):
        episode.tokens += sampled_tokens
    if ran_out_of_tokens(response["choices"][0]):
        episode.ending = "limit"


def _keep_extra_fields(served: Message, turn: dict[str, Any]) -> None:
    """Copy a provider's own fields to the turn that is sent back to it.

    Gemini, for one, refuses a tool's result unless the call still has its thought signature.
    """
    served_calls = served.get("tool_calls") or []
    extras = without_empty(without_keys(dict(served), _STANDARD_FIELDS))
    turn.update(extras)

    ids = [call.get("id") for call in served_calls]
    has_usable_ids = all(isinstance(id_, str) and id_ and ids.count(id_) == 1 for id_ in ids)
    for served_call, call in zip(served_calls, turn.get("tool_calls", []), strict=True):
        call_extras = without_empty(without_keys(served_call, _STANDARD_CALL_FIELDS))
        call.update(call_extras)
        # Such fields may name a call by its id, as OpenRouter's `reasoning_details` do.
        if has_usable_ids and (extras or call_extras):
            call["id"] = served_call["id"]
