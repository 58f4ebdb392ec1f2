"""OpenAI Chat Completions: a request with its reply, whole or streamed."""

from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.legacy_functions import with_tool_calls
from learning.formats.parts import (
    NOT_OPENAIS,
    Json,
    has_typed_parts,
    messages_from,
    tool_definition,
    usage_of,
)

NAME = "an OpenAI Chat Completions call"
_STREAMED_TEXT = ("content", "refusal", "reasoning_content", "reasoning")


def recognises(response: Json) -> bool:
    return "choices" in response


def read(request: Json, response: Json) -> ApiCall:
    choice, *others = response["choices"]
    said = choice["message"] if "text" not in choice else {"content": choice["text"]}
    reply = {"role": "assistant", "content": None} | {k: v for k, v in said.items() if v}
    asked = request["messages"] if "prompt" not in request else request["prompt"]
    if isinstance(asked, str):
        asked = messages_from("user", asked)
    # Gateways log a request in Anthropic's form beside a response in OpenAI's.
    asked = [it for message in asked for it in _converted(message)]
    if request.get("system") and not any(message.get("role") == "system" for message in asked):
        asked = messages_from("system", request["system"]) + asked
    offered = {name: request.get(name) for name in ("tools", "functions")}
    trace = with_tool_calls(offered | {"messages": [*asked, reply]})
    return ApiCall(
        messages=trace["messages"],
        tools=[tool_definition(tool) for tool in trace["tools"] or []],
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage_of(response.get("usage")),
        timestamp=response.get("created"),
        user_id=request.get("user") or request.get("safety_identifier"),
        metadata=request.get("metadata") or {},
        warnings=[f"Only the first of {len(others) + 1} choices is shown."] if others else [],
        incomplete=bool(response.get("cut_off")),
        requests=[request],
    )


def _converted(message: Json) -> list[Json]:
    if has_typed_parts(message.get("content"), NOT_OPENAIS):
        return messages_from(message["role"], message["content"])
    return [message]


def assemble(chunks: list[Json], index: int = 0) -> Json:
    """With the choice `index` alone."""
    response = dict[str, Any](cut_off=True)
    message = dict[str, Any]()
    calls = dict[int, Json]()
    for chunk in chunks:
        response |= {k: chunk[k] for k in ("id", "model", "created", "usage") if chunk.get(k)}
        for choice in chunk.get("choices") or []:
            if (choice.get("index") or 0) != index:
                continue
            delta = choice.get("delta") or {}
            for name in _STREAMED_TEXT:
                message[name] = message.get(name, "") + (delta.get(name) or "")
            for piece in delta.get("tool_calls") or []:
                call = calls.setdefault(piece.get("index", 0), {"id": "", "type": "function"})
                call["id"] = piece.get("id") or call["id"]
                _append(call.setdefault("function", {}), piece.get("function") or {})
            if delta.get("function_call"):
                _append(message.setdefault("function_call", {}), delta["function_call"])
            response["cut_off"] &= not choice.get("finish_reason")
    return response | {"choices": [{"message": message | {"tool_calls": list(calls.values())}}]}


def _append(function: Json, piece: Json) -> None:
    function["name"] = function.get("name") or piece.get("name")
    function["arguments"] = function.get("arguments", "") + (piece.get("arguments") or "")
