"""An LLM stands in for a tool or for the user."""

from collections.abc import Sequence
from typing import Any

from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.replay import Recordings, whole_conversation
from learning.rewards.judge_client import Judge, request_for
from learning.rewards.truncation import as_shown, fitted
from learning.types import Reply, spoken, text_of
from learning.types.json_values import storable_text
from learning.types.tool_calls import ToolCall, functions_in

DONE = "[done]"
_EXAMPLES = 4
_FEWEST_TOKENS = 32


def simulate_tools(
    llm: Judge, recordings: Recordings, asked: Sequence[tuple[Episode, ToolCall]]
) -> list[str | EnvironmentFailure]:
    requests = []
    for episode, call in asked:
        examples = [
            {"arguments": it.call.arguments, "result": text_of(it.result)}
            for it in recordings.similar(call, _EXAMPLES)
        ]
        tools = functions_in(episode.task.prompt.tools)
        case = {
            "tool": next(
                (tool for tool in tools if tool["name"] == call.name), {"name": call.name}
            ),
            "examples": examples,
            "conversation": [*map(as_shown, spoken(episode.messages))],
            "call": {"name": call.name, "arguments": call.arguments},
        }
        requests.append(
            _request(llm, "tool_prompt.txt", case, [example["result"] for example in examples])
        )
    return _ask(llm, requests)


def simulate_users(llm: Judge, episodes: Sequence[Episode]) -> list[str | EnvironmentFailure]:
    """Each one's next message, or `DONE`. A user sees no tool calls."""
    requests = []
    for episode in episodes:
        real = [text_of(it) for it in whole_conversation(episode.task) if it["role"] == "user"]
        seen = [
            message
            for message in episode.messages
            if message["role"] in ("user", "assistant") and text_of(message)
        ]
        talk = [{"role": it["role"], "content": text_of(it)} for it in seen]
        case = {"real_messages": real, "conversation": talk}
        requests.append(_request(llm, "user_prompt.txt", case, real))
    return [DONE if isinstance(it, str) and DONE in it else it for it in _ask(llm, requests)]


def _request(llm: Judge, prompt: str, case: dict[str, Any], like: list[str]) -> dict[str, Any]:
    request = request_for(
        prompt, {"done": DONE}, fitted(case, llm.max_characters)[0], None, __package__
    )
    # The built-in server's small models ramble, and are slow. Others may need room to reason.
    if llm.fixed_choices and like:
        request["max_tokens"] = min(_FEWEST_TOKENS + max(map(len, like)) // 2, 1000)
    return request


def _ask(llm: Judge, requests: list[dict[str, Any]]) -> list[str | EnvironmentFailure]:
    def read(position: int, reply: str) -> str:
        return storable_text(Reply.of_content(reply).content)

    return [
        it
        if isinstance(it, str)
        else EnvironmentFailure(f"The simulation failed. {it}", it.transient)
        for it in llm.ask(requests, read)
    ]
