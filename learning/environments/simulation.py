"""An LLM stands in for a tool or for the user."""

from collections.abc import Sequence
from typing import Any

from learning.environments.episode import EnvironmentFailure, Episode
from learning.environments.replay import Recordings, whole_conversation
from learning.rewards.judge_client import Judge, build_request
from learning.rewards.truncation import shorten_to_fit, simplify_message
from learning.types import text_of, without_system_messages
from learning.types.json_values import storable_text
from learning.types.tool_calls import ToolCall, functions_in

DONE = "[done]"
_EXAMPLES_PER_CALL = 4
_MIN_TOKENS = 32
_MAX_TOKENS = 1000


def simulate_tools(
    llm: Judge, recordings: Recordings, calls: Sequence[tuple[Episode, ToolCall]]
) -> list[str | EnvironmentFailure]:
    """Return a result for each call, written after the most similar recorded ones."""
    requests = [_tool_request(llm, recordings, episode, call) for episode, call in calls]
    return _ask(llm, requests)


def simulate_users(llm: Judge, episodes: Sequence[Episode]) -> list[str | EnvironmentFailure]:
    """Return each episode's next user message, or `DONE` where the user has finished."""
    requests = [_user_request(llm, episode) for episode in episodes]
    return [
        DONE if isinstance(result, str) and DONE in result else result
        for result in _ask(llm, requests)
    ]


def _tool_request(
    llm: Judge, recordings: Recordings, episode: Episode, call: ToolCall
) -> dict[str, Any]:
    examples = [
        {"arguments": recorded.call.arguments, "result": text_of(recorded.result)}
        for recorded in recordings.similar(call, _EXAMPLES_PER_CALL)
    ]
    case = {
        "tool": _tool_definition(episode, call.name),
        "examples": examples,
        "conversation": [
            simplify_message(message) for message in without_system_messages(episode.messages)
        ],
        "call": {"name": call.name, "arguments": call.arguments},
    }
    real_results = [example["result"] for example in examples]
    return _request(llm, "tool_prompt.txt", case, real_results)


def _tool_definition(episode: Episode, name: str) -> dict[str, Any]:
    for function in functions_in(episode.task.prompt.tools):
        if function["name"] == name:
            return function
    return {"name": name}


def _user_request(llm: Judge, episode: Episode) -> dict[str, Any]:
    recorded = whole_conversation(episode.task)
    real_messages = [text_of(message) for message in recorded if message["role"] == "user"]
    # A user sees no tool calls or results.
    visible_messages = [
        {"role": message["role"], "content": text_of(message)}
        for message in episode.messages
        if message["role"] in ("user", "assistant") and text_of(message)
    ]
    case = {"real_messages": real_messages, "conversation": visible_messages}
    return _request(llm, "user_prompt.txt", case, real_messages)


def _request(
    llm: Judge, prompt_file: str, case: dict[str, Any], real_texts: list[str]
) -> dict[str, Any]:
    shortened_case, _ = shorten_to_fit(case, llm.max_characters)
    request = build_request(prompt_file, {"done": DONE}, shortened_case, None, __package__)

    # The built-in server's small models ramble, and are slow. Others may need tokens to reason.
    if llm.fixed_choices and real_texts:
        longest = max(len(text) for text in real_texts)
        request["max_completion_tokens"] = min(_MIN_TOKENS + longest // 2, _MAX_TOKENS)
    return request


def _ask(llm: Judge, requests: list[dict[str, Any]]) -> list[str | EnvironmentFailure]:
    def read(position: int, reply: str) -> str:
        return storable_text(reply)

    results: list[str | EnvironmentFailure] = []
    for result in llm.ask(requests, read):
        if isinstance(result, str):
            results.append(result)
        else:
            reason = f"The simulation failed. {result}"
            results.append(EnvironmentFailure(reason, retryable=result.transient))
    return results
