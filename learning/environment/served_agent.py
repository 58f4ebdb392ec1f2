"""An agent behind a chat API, as the gate and the playground play it."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from learning.environment.episode import Episode, Failure
from learning.environment.schemas import as_offered
from learning.environment.world import Agent
from learning.formats.json_values import storable
from learning.serving.client import InferenceError
from learning.types import text_of
from learning.types.tool_calls import calls_in

Chat = Callable[[list[dict[str, Any]]], list[dict[str, Any] | InferenceError]]
# A server leaves a call that it could not parse in the text.
_UNPARSED = re.compile(r"<\|?tool[_▁]calls?|\[TOOL_CALLS\]|<function=")
_TOO_LONG = re.compile(r"context|too (long|many tokens)|token limit", re.IGNORECASE)


def served_agent(chat: Chat, settings: dict[str, Any], errors: dict[Episode, str]) -> Agent:
    """`errors` gets the episodes in which the model server failed."""

    def take_turns(episodes: Sequence[Episode]) -> None:
        requests = [
            {"messages": it.messages, "tools": as_offered(it.task.prompt.tools), **settings}
            for it in episodes
        ]
        for episode, reply in zip(episodes, chat(requests), strict=True):
            if isinstance(reply, InferenceError):
                if reply.blames_the_request and episode.added and _TOO_LONG.search(str(reply)):
                    episode.ending = "limit"
                else:
                    errors[episode] = str(reply)
                    episode.failure = Failure(str(reply), reply.transient)
                continue
            choice = storable(reply["choices"][0], set())
            text, calls = text_of(choice["message"]), calls_in([choice["message"]])
            episode.say(text, calls, garbled=not calls and bool(_UNPARSED.search(text)))
            used = (reply.get("usage") or {}).get("completion_tokens")
            episode.tokens += used if isinstance(used, int) else 0
            if choice.get("finish_reason") == "length":
                episode.ending = "limit"

    return take_turns
