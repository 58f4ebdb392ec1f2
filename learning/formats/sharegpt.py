"""ShareGPT conversations, with the tool turns that LLaMA-Factory adds."""

from typing import Any

from learning.formats.native import TraceRecord, read_trace, requests_in
from learning.formats.parts import (
    Json,
    first_present,
    tool_call,
    tool_definitions,
    tool_result,
    without_keys,
)
from learning.types import digest
from learning.types.json_values import parse_if_json

NAME = "a ShareGPT conversation"

_OPENAI_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
    "model": "assistant",
    "bot": "assistant",
}


def recognises(raw: Json) -> bool:
    """Tell whether a record lists its turns under `conversations`."""
    return "messages" not in raw and isinstance(raw.get("conversations"), list)


def read(raw: Json) -> list[TraceRecord]:
    """Read the record as one whole conversation."""
    messages = _read_turns(raw["conversations"])
    if raw.get("system"):
        messages.insert(0, {"role": "system", "content": raw["system"]})

    other_fields = without_keys(raw, ("conversations", "system"))
    trace = other_fields | {
        "messages": messages,
        "tools": tool_definitions(parse_if_json(raw.get("tools"))),
    }
    if raw.get("id") in (None, ""):
        trace["id"] = digest(raw)

    record = read_trace(trace)
    record.keep_settings(*requests_in(other_fields))
    return [record]


def _read_turns(turns: list[Json]) -> list[Json]:
    """Rewrite ShareGPT's turns as chat messages."""
    messages: list[Json] = []
    # The format has no ids, so each result answers the first call that is still unanswered.
    unanswered_ids: list[str] = []
    for position, turn in enumerate(turns):
        speaker = turn.get("role") or turn["from"]
        speaker = str(speaker).strip().lower()
        content = first_present(turn, "value", "content")
        if speaker == "function_call":
            calls = _read_calls(content, position)
            unanswered_ids = [call["id"] for call in calls]
            messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        elif speaker in ("observation", "tool"):
            call_id = unanswered_ids.pop(0) if unanswered_ids else ""
            messages.append(tool_result(call_id, content))
        else:
            role = _OPENAI_ROLES.get(speaker, speaker)
            messages.append({"role": role, "content": content})
    return messages


def _read_calls(content: Any, position: int) -> list[Json]:
    """Read a turn that holds one tool call, or a list of them."""
    calls = parse_if_json(content)
    if not isinstance(calls, list):
        calls = [calls]
    return [
        tool_call(
            call_id=f"call_{position}_{number}",
            name=call["name"],
            arguments=call.get("arguments"),
        )
        for number, call in enumerate(calls)
    ]
