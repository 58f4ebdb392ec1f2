"""ShareGPT conversations, with the tool turns that LLaMA-Factory adds."""

from learning.formats.native import TraceRecord, read_trace, requests_in
from learning.formats.parts import Json, first, tool_call, tool_definition, tool_result
from learning.types import digest
from learning.types.json_values import unwrap

NAME = "a ShareGPT conversation"
_ASSISTANTS = ("gpt", "chatgpt", "bing", "bard", "model", "bot")
_ROLES = {"human": "user"} | dict.fromkeys(_ASSISTANTS, "assistant")


def recognises(raw: Json) -> bool:
    return "messages" not in raw and isinstance(raw.get("conversations"), list)


def read(raw: Json) -> list[TraceRecord]:
    messages = [{"role": "system", "content": raw["system"]}] if raw.get("system") else []
    unanswered: list[str] = []
    for position, turn in enumerate(raw["conversations"]):
        speaker = str(turn.get("role") or turn["from"]).strip().lower()
        said = first(turn, "value", "content")
        if speaker == "function_call":
            asked = unwrap(said)
            calls = [
                tool_call(f"call_{position}_{n}", call["name"], call.get("arguments"))
                for n, call in enumerate(asked if isinstance(asked, list) else [asked])
            ]
            unanswered = [call["id"] for call in calls]
            messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        elif speaker in ("observation", "tool"):
            messages.append(tool_result(unanswered.pop(0) if unanswered else "", said))
        else:
            messages.append({"role": _ROLES.get(speaker, speaker), "content": said})
    rest = {name: value for name, value in raw.items() if name not in ("conversations", "system")}
    tools = [tool_definition(tool) for tool in unwrap(raw.get("tools")) or []]
    named = {"id": digest(raw)} if raw.get("id") in (None, "") else {}
    record = read_trace(rest | named | {"messages": messages, "tools": tools})
    record.keep_settings(*requests_in(rest))
    return [record]
