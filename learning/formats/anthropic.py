"""Anthropic Messages: a request with its reply, whole or streamed."""

from typing import Any

from learning.errors import RecordError
from learning.formats.api_call import ApiCall
from learning.formats.parts import Json, messages_from, tool_definition, usage_of
from learning.types.json_values import unwrap

NAME = "an Anthropic Messages call"
_CACHED = ("cache_creation_input_tokens", "cache_read_input_tokens")


def recognises(response: Json) -> bool:
    return response.get("type") in ("message", "message_start") or "stop_reason" in response


def read(request: Json, response: Json) -> ApiCall:
    asked = list(request["messages"])
    blocks = list(response["content"])
    if asked and asked[-1]["role"] == "assistant":
        blocks = _continued(asked.pop()["content"], blocks)
    messages = messages_from("system", request["system"]) if request.get("system") else []
    asked.append({"role": "assistant", "content": blocks})
    for message in asked:
        messages += messages_from(message["role"], message["content"])
    usage = usage_of(response.get("usage"))
    if "prompt_tokens" in usage:
        # Anthropic counts cached tokens beside the input, and OpenAI within it.
        usage["prompt_tokens"] += sum(usage.get(name, 0) for name in _CACHED)
    return ApiCall(
        messages=messages,
        tools=[tool_definition(tool) for tool in request.get("tools") or []],
        id=response.get("id"),
        model=response.get("model") or request.get("model"),
        usage=usage,
        user_id=(request.get("metadata") or {}).get("user_id"),
        incomplete=bool(response.get("cut_off")),
        requests=[request],
    )


def _continued(prefill: Any, blocks: list[Json]) -> list[Json]:
    """A request that ends in an assistant message has begun the reply."""
    begun = [{"type": "text", "text": prefill}] if isinstance(prefill, str) else prefill
    if begun and blocks and begun[-1]["type"] == blocks[0]["type"] == "text":
        joined = {"type": "text", "text": begun[-1]["text"] + blocks[0]["text"]}
        return [*begun[:-1], joined, *blocks[1:]]
    return [*begun, *blocks]


def assemble(events: list[Json]) -> Json:
    response = dict[str, Any](cut_off=True)
    blocks = dict[int, Json]()
    for event in events:
        match event.get("type"):
            case "message_start":
                response |= event["message"]
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                block = blocks[event["index"]]
                for name in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                    block[name] = block.get(name, "") + event["delta"][name]
            case "message_delta":
                response["usage"] = usage_of(response.get("usage")) | usage_of(event.get("usage"))
                response["cut_off"] = False
            case "error":
                raise RecordError(f"The call failed: {event['error']}.")
    for block in blocks.values():
        if arguments := block.pop("partial_json", ""):
            block["input"] = unwrap(arguments)
    return response | {"content": list(blocks.values())}
