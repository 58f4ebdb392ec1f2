"""Assembles a stream of Anthropic Messages."""

from learning.errors import RecordError
from learning.formats.parts import Json, usage_of
from learning.types.json_values import parse_if_json

_STREAMED_FIELDS = {"text", "thinking", "partial_json"}


def assemble(events: list[Json]) -> Json:
    """Build the response that a stream's events add up to. `cut_off` says if it ended early."""
    response: Json = {"cut_off": True}
    blocks: dict[int, Json] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                response |= event["message"]
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                _extend_block(blocks[event["index"]], event["delta"])
            case "message_delta":
                usage_so_far = usage_of(response.get("usage"))
                response["usage"] = usage_so_far | usage_of(event.get("usage"))
                response["cut_off"] = False
            case "error":
                raise RecordError(f"The call failed: {event['error']}.")

    for block in blocks.values():
        if arguments := block.pop("partial_json", ""):
            block["input"] = parse_if_json(arguments)
    response["content"] = list(blocks.values())
    return response


def _extend_block(block: Json, delta: Json) -> None:
    """Append a delta's text, thinking or piece of a tool call's arguments to its block."""
    for name in delta.keys() & _STREAMED_FIELDS:
        so_far = block.get(name, "")
        block[name] = so_far + delta[name]
